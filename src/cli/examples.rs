//! The examples at the end of each command's `--help`.

/// A line belongs to the command that it starts with.
const EXAMPLES: &str = "\
hub --data-dir /var/lib/towline --advertise hub.example.com:8443
agent --hub https://hub.example.com:8443 --cluster-name shop-17 --token TOKEN
bridge --kubeconfig management.yaml
bridge --print-crds
token create --label env=prod --uses 50 --ttl 7d
token create --approval manual --uses 1500 --ttl 365d
operator create ada --role viewer
apply -f profiles/ -R
apply -f kyverno.yaml --dry-run
apply -f fleet/ -R --prune --set git --yes --max-removals 20
validate -f profiles/ -R
diff -f kyverno.yaml
delete profile kyverno
label cluster shop-17 ring=canary trial-
get clusters -l env=prod
get releases --problems
get releases --unmanaged
get events shop-17 -w
describe cluster shop-17
describe profile kyverno
ui
connect shop-17 -- kubectl get pods -A
wait profile/kyverno --for=healthy --timeout 10m
wait profile/kyverno --for=healthy -l ring=canary --connected-only --min 98%
chart push ./till --repository https://charts.example.com
rollout status kyverno
rollout undo kyverno
pause cluster shop-17
resume cluster --all --dry-run
status --kubeconfig /etc/rancher/k3s/k3s.yaml
cluster approve shop-17
cluster create ship-3 --offline --label env=prod
bundle create --cluster ship-3 -o ship-3.tar --images
bundle import ship-3.tar --wait
images --profile kyverno
backup -o hub.backup --passphrase-file passphrase.txt
restore hub.backup --data-dir /var/lib/towline --passphrase-file passphrase.txt
ca rotate
site rollback till -n shop
template till ./till -n shop --set replicas=2
health deployment.yaml
completion bash";

pub fn add_to(command: clap::Command) -> clap::Command {
    command.mut_subcommands(|command| {
        let own = EXAMPLES
            .lines()
            .filter(|line| line.split(' ').next() == Some(command.get_name()));
        let lines = String::from_iter(own.map(|line| format!("\n  towline {line}")));
        if lines.is_empty() {
            command
        } else {
            command.after_help(format!("Examples:{lines}"))
        }
    })
}

#[test]
fn every_example_parses_and_every_command_has_one() {
    let command = add_to(<super::Cli as clap::CommandFactory>::command());
    for line in EXAMPLES.lines() {
        command
            .clone()
            .try_get_matches_from(["towline"].into_iter().chain(line.split(' ')))
            .unwrap();
    }
    let lacking = command
        .get_subcommands()
        .filter(|command| !command.is_hide_set() && command.get_after_help().is_none());
    assert_eq!(
        Vec::from_iter(lacking.map(clap::Command::get_name)),
        ["version"]
    );
}
