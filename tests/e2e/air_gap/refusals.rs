//! Bad bundles and receipts, and imports that are cut off.

use towline_agent::blobs::Blobs;
use towline_agent::mailbox::{self, Answer, Offer, Request};
use towline_agent::release::{ApiServer, StateStore};
use towline_link::bundle::{ASSIGNMENT_PATH, Bundle};

use super::*;

#[test]
fn a_bad_bundle_is_refused_with_its_reason_and_changes_nothing() {
    let gap = Gap::open();
    let Gap { hub, site, .. } = &gap;
    gap.create("older", "");
    gap.deliver(&site.app("web", "1.0.0", &json!({})));
    gap.report_back();
    hub.push(&app("2.0.0"));
    hub.apply(&site.app("web", "2.0.0", &json!({})));
    gap.create("good", "");
    hub.run("cluster create other --offline --label env=fv")
        .ok();
    gap.at_hub("bundle create --cluster other -o ./other").ok();
    let stranger = Hub::start(&[]);
    stranger.run("cluster create edge --offline").ok();
    stranger
        .run(&format!(
            "bundle create --cluster edge -o {}",
            gap.path("foreign")
        ))
        .ok();
    let good = std::fs::read(gap.path("good")).unwrap();
    let chart = memchr::memmem::rfind(&good, b"towline/charts/").unwrap() + 600;
    let flipped = |at: usize| [&good[..at], &[good[at] ^ 1], &good[at + 1..]].concat();
    let chart_header = chart - 600;
    let without_chart = [&good[..chart_header], &[0; 1024]].concat();
    let before = gap.state();
    for (name, content, reason) in [
        ("older", None, "older than what the site has"),
        ("other", None, "made for the cluster other"),
        ("foreign", None, "another hub's key"),
        ("key", None, "not a towline bundle"),
        ("absent", None, "No such file"),
        ("empty", Some(Vec::new()), "cut short"),
        ("short", Some(good[..good.len() - 1].to_vec()), "cut short"),
        ("long", Some([&good[..], b"x"].concat()), "follow its end"),
        ("half", Some(good[..good.len() / 2].to_vec()), "cut short"),
        ("lighter", Some(without_chart), ".tgz is missing"),
        ("list", Some(flipped(530)), "signature does not match"),
        (
            "chart",
            Some(flipped(chart)),
            "does not have the digest that was signed",
        ),
    ] {
        content.inspect(|content| std::fs::write(gap.path(name), content).unwrap());
        gap.at_site(&format!("bundle import ./{name}"))
            .fails(1, reason);
        assert!(gap.state() == before, "{name} changed the site");
    }
    gap.at_site("bundle import ./good --set replicas=2")
        .fails(2, "need --install-agent");
    gap.at_hub("bundle inspect ./foreign --key ./key")
        .fails(1, "another hub's key");

    // The receipt shows a chart that the site then loses.
    hub.apply(&site.app("web", "1.0.0", &json!({"replicas": 2})));
    gap.create("delta", "");
    let digest = hub.get("releases web --cluster edge")["spec"]["digest"]
        .as_str()
        .unwrap()[7..47]
        .to_owned();
    site.cluster.request(
        "DELETE",
        &format!("{}/towline.chunk.{digest}.0", site.state_path()),
        &Value::Null,
    );
    gap.at_site("bundle import ./delta")
        .fails(1, "leaves out the chart app 1.0.0, which the site lacks");
    gap.create("full", "--full");
    gap.at_site("bundle import ./full --wait").ok();
}

#[test]
fn an_older_bundle_or_receipt_undoes_nothing() {
    let gap = Gap::open();
    let Gap { hub, site, .. } = &gap;
    let keep = |from: &str, to: &str| std::fs::copy(gap.path(from), gap.path(to)).unwrap();
    gap.deliver(&site.app("web", "1.0.0", &json!({})));
    keep("bundle", "first");
    gap.report_back();
    keep("receipt", "installed");
    hub.run("delete profile web").ok();
    gap.create("removal", "");
    gap.at_site("bundle import ./removal --wait").ok();
    gap.at_site("bundle receipt -o ./removed").ok();
    hub.push(&app("2.0.0"));
    gap.deliver(&site.app("web", "2.0.0", &json!({})));

    for name in ["first", "removal"] {
        gap.at_site(&format!("bundle import ./{name}"))
            .fails(1, "older than what the site has");
    }
    assert_eq!(gap.version(), "2.0.0");

    // A receipt that comes late is true of its time, and says nothing of what was assigned since.
    gap.at_hub("bundle acknowledge ./removed").ok();
    assert_eq!(hub.get("cluster edge")["status"]["behind"], true);
    hub.run("wait profile/web --for=healthy --timeout=1s")
        .fails(1, "web");
    gap.report_back();
    let status = || hub.get("releases web --cluster edge")["status"]["installed"].take();
    let before = status();
    assert_eq!(before["version"], "2.0.0");

    let mut without_releases: Value =
        serde_json::from_slice(&std::fs::read(gap.path("receipt")).unwrap()).unwrap();
    without_releases["receipt"]["releases"] = json!([]);
    std::fs::write(gap.path("lighter"), without_releases.to_string()).unwrap();
    std::fs::write(gap.path("empty"), "").unwrap();
    for (name, reason) in [
        ("installed", "older than what the hub has heard"),
        ("removed", "older than what the hub has heard"),
        ("lighter", "signature does not match"),
        ("empty", "cut short"),
        ("key", "not a towline receipt"),
    ] {
        gap.at_hub(&format!("bundle acknowledge ./{name}"))
            .fails(1, reason);
        assert_eq!(status(), before, "{name}");
    }
    assert_eq!(hub.get("cluster edge")["status"]["behind"], false);
}

#[test]
fn the_agent_checks_the_signature_itself() {
    let gap = Gap::open();
    let stranger = Hub::start(&[]);
    stranger.run("cluster create edge --offline").ok();
    stranger
        .run(&format!(
            "bundle create --cluster edge -o {}",
            gap.path("foreign")
        ))
        .ok();
    gap.site
        .await_status(|status| status["agent"]["running"] == true);
    let bundle = Bundle::open(std::fs::File::open(gap.path("foreign")).unwrap()).unwrap();
    let answer = block_on(async {
        let api = ApiServer {
            client: gap.site.cluster.client.clone(),
        };
        let store = StateStore::new(&api, &gap.site.state_namespace.parse().unwrap());
        let blobs = Blobs::new(store.clone());
        blobs
            .write(&bundle.read(ASSIGNMENT_PATH).unwrap().unwrap())
            .await
            .unwrap();
        let manifest = blobs.write(&bundle.manifest_bytes).await.unwrap();
        let signature = String::from_utf8(bundle.signature_bytes).unwrap();
        let offer = Offer {
            manifest,
            signature,
            key: None,
            images_in_registry: None,
        };
        mailbox::ask(&store, &Request::Import(offer), PATIENCE)
            .await
            .unwrap()
    });
    assert!(matches!(answer, Answer::Refused(reason) if reason.contains("another hub's key")));
    eventually(|| gap.site.chunks(), Vec::is_empty);
}

#[test]
fn an_import_can_be_killed_at_any_write_and_run_again() {
    let gap = Gap::open();
    gap.hub.apply(&gap.site.app("web", "1.0.0", &json!({})));
    gap.create("bundle", "");
    gap.site
        .await_status(|status| status["agent"]["running"] == true);
    let gate = Gate::before(gap.site.cluster);
    // The assignment, the chart, the list of contents and the request.
    for writes in 0..4 {
        gate.set_trap(
            writes,
            Fault {
                takes_effect: true,
                code: None,
                closes: true,
            },
        );
        let mut command = towline([
            "bundle",
            "import",
            &gap.path("bundle"),
            "--agent-namespace",
            &gap.site.state_namespace,
        ]);
        let _import = Daemon::start(command.env("KUBECONFIG", gate.kubeconfig.path()));
        eventually(|| gate.sprung(), Option::is_some);
        gate.open();
    }
    gap.at_site("bundle import ./bundle --wait").ok();
    assert_eq!(gap.site.history("web"), ["1 deployed"]);
}

#[test]
fn only_the_pinned_key_signs_receipts_until_a_reset() {
    let mut gap = Gap::open();
    gap.deliver(&gap.site.app("web", "1.0.0", &json!({})));
    gap.report_back();
    let receipt = std::fs::read_to_string(gap.path("receipt")).unwrap();
    std::fs::write(gap.path("forged"), receipt.replace("Healthy", "Missing")).unwrap();
    gap.at_hub("bundle acknowledge ./forged")
        .fails(1, "signature does not match");
    std::fs::write(gap.path("short"), &receipt[..receipt.len() / 2]).unwrap();
    gap.at_hub("bundle acknowledge ./short")
        .fails(1, "cut short");
    std::fs::write(
        gap.path("windows"),
        format!("\u{feff}{}", receipt.replace('\n', "\r\n")),
    )
    .unwrap();
    gap.at_hub("bundle acknowledge ./windows").ok();
    let stranger = Hub::start(&[]);
    stranger.run("cluster create edge --offline").ok();
    stranger
        .run(&format!("bundle acknowledge {}", gap.path("receipt")))
        .fails(1, "trusts another hub's bundle key");

    gap.site = Site::new(Cluster::second(), "edge", String::new());
    gap.agent = Some(Daemon::start(&mut gap.agent_command()));
    gap.at_site("bundle receipt -o ./new").ok();
    gap.at_hub("bundle acknowledge ./new")
        .fails(1, "towline cluster reset edge");
    gap.hub.run("cluster reset edge").ok();
    gap.at_hub("bundle acknowledge ./receipt")
        .fails(1, "was revoked");
    assert_eq!(
        gap.create("bundle", "")["releases"][0]["chartIncluded"],
        true
    );
    gap.at_hub("bundle acknowledge ./new").ok();
    gap.at_site("bundle import ./bundle --wait").ok();
}
