//! What was revoked must not work again after a restore, or after an older copy of the database is
//! put back. The hub cannot know what that was, so it trusts only what an admin confirms.

use std::fs;

use serde_json::json;
use tonic::Code;
use towline_link::trust::PrivateKey;
use towline_link::wire::v1::RenewRequest;
use towline_link::wire::v1::enrolment_service_client::EnrolmentServiceClient;

use super::storage::*;
use super::{hub_with_chart, web_in_round};
use crate::support::*;

const UNCONFIRMED: &str = "is not confirmed since the hub was restored";

fn new_key() -> PrivateKey {
    PrivateKey::generate().unwrap()
}

#[test]
fn a_restored_hub_trusts_only_what_an_admin_confirms() {
    // The old hub has two connected agents, three admins, three tokens, an enrolled cluster with no
    // agent, and an applicant that waits for approval.
    let old_hub = hub_with_chart(&[]);
    let fleet = SimulatedFleet::start(&old_hub, &[old_hub.url()], 2);
    old_hub.apply_until_healthy(&web_in_round(1));
    let ada = old_hub.run("operator create ada --role admin").ok();
    let eve = old_hub.run("operator create eve --role admin").ok();
    let old_admin = fs::read_to_string(old_hub.config()).unwrap();
    let kept_token = old_hub.create_token("--uses 5");
    let revoked_token = old_hub.create_token("--uses 5");
    let revoked_id = token_id(&revoked_token);
    let approval_token = old_hub.create_token("--approval manual");
    let idle_key = new_key();
    let idle_cluster = old_hub.enrol(&kept_token, "idle", &idle_key).unwrap();
    let application = old_hub.enrol_with_new_key(&approval_token, "applicant");
    assert!(application.is_err());

    // A cluster, an operator and a token are revoked after the backup, so it does not know of that.
    let restored = back_up_and_restore(&old_hub, || {
        old_hub.run("delete cluster site-1").ok();
        old_hub.run("operator revoke eve").ok();
        old_hub.run(&format!("token revoke {revoked_id}")).ok();
    });
    let address = old_hub.address;
    drop(old_hub);
    let stamps_before = fleet.stamps();
    let hub = Hub::start_in(restored, address, &[]);
    hub.apply(&web_in_round(2));

    // The restored hub accepts no old token, not even to repeat an enrolment.
    let newcomer_key = new_key();
    for (token, name, key) in [
        (&kept_token, "new", &newcomer_key),
        (&kept_token, "idle", &idle_key),
        (&approval_token, "new", &newcomer_key),
    ] {
        let refusal = hub.enrol(token, name, key).err().unwrap();
        // This is the only code at which an agent without an identity keeps trying.
        assert_eq!(refusal.code(), Code::FailedPrecondition);
        assert_contains(refusal.message(), UNCONFIRMED);
    }

    // It accepts no old certificate or applicant either, and its lists say so.
    let mut enrolment = EnrolmentServiceClient::new(hub.dial(&idle_cluster));
    let renewal = block_on(enrolment.renew(RenewRequest {}));
    assert_contains(renewal.unwrap_err().message(), UNCONFIRMED);
    for config in [&ada, &eve, &old_admin] {
        list_clusters_as(&hub, config).fails(1, UNCONFIRMED);
    }
    hub.run("cluster approve applicant").fails(1, UNCONFIRMED);
    let warnings = hub.get("cluster site-0")["status"]["warnings"].take();
    assert_contains(warnings, "towline hub confirm");
    assert_contains(hub.run("get tokens").ok(), "unconfirmed");

    // A dry run lists what waits. A missing argument or a mistyped exception confirms nothing.
    let confirm = |flags: &str| run_on_data_dir(hub.folder.path(), &format!("confirm {flags}"));
    let waiting = confirm("--all --dry-run").ok();
    assert_contains(&waiting, "cluster/site-1");
    assert_contains(&waiting, "operator/admin");
    assert_contains(&waiting, "operator/eve");
    assert_contains(&waiting, &format!("token/{revoked_id}"));
    confirm("").fails(2, "--all");
    confirm("--all --except operator/eva").fails(1, "nothing was changed");

    // Confirming one operator lets that one in, and still no agent gets the new assignment.
    confirm("operator/ada").ok();
    list_clusters_as(&hub, &ada).ok();
    assert_eq!(fleet.stamps(), stamps_before);

    // The admin confirms all but the three that were revoked. The rest works again.
    let except = format!("--except cluster/site-1,operator/eve --except token/{revoked_id}");
    confirm(&format!("--all {except}"))
        .succeeds_saying("1 cluster, 1 operator config and 1 token stay unconfirmed");
    assert_eq!(hub.get("cluster idle")["status"]["warnings"], json!([]));
    eventually(|| fleet.stamps(), |stamps| stamps[0] != stamps_before[0]);
    hub.enrol(&kept_token, "new", &newcomer_key).unwrap();
    hub.run("cluster approve applicant").ok();
    list_clusters_as(&hub, &old_admin).ok();

    // Those three stay locked out.
    list_clusters_as(&hub, &eve).fails(1, UNCONFIRMED);
    let enrolment = hub.enrol_with_new_key(&revoked_token, "other");
    assert_contains(enrolment.err().unwrap().message(), UNCONFIRMED);
    assert_eq!(fleet.stamps()[1], stamps_before[1]);

    // A site that takes the name with a new token needs no confirmation, and nor does what is
    // revoked again.
    let new_token = hub.create_token("--cluster site-1");
    hub.enrol_with_new_key(&new_token, "site-1").unwrap();
    hub.run("operator revoke eve").ok();
    hub.run(&format!("token revoke {revoked_id}")).ok();
    assert_contains(confirm("--all").ok(), "nothing waits");
    assert_contains(hub.run("get audit").ok(), "hub confirm");
}

#[test]
fn an_older_database_file_needs_confirmation_only_if_it_lacks_a_revocation() {
    let mut hub = hub_with_chart(&[]);
    hub.run("cluster create far --offline").ok();
    let eve = hub.run("operator create eve --role admin").ok();
    let older = snapshot(&mut hub);
    let put_older_database_back = |hub: &mut Hub| {
        hub.kill();
        remove_write_ahead_log(hub);
        fs::copy(older.path().join("hub.db"), hub.file("hub.db")).unwrap();
    };

    // If only a label is lost, operators keep their access and the offline cluster is held.
    hub.run("label cluster far ring=2").ok();
    put_older_database_back(&mut hub);
    hub.restart();
    list_clusters_as(&hub, &eve).ok();
    assert_eq!(hub.get("cluster far")["status"]["held"], true);

    // If a revocation is lost, the operator stays out. A command that opens the database before the
    // hub does must not wipe out the evidence of the loss.
    hub.run("operator revoke eve").ok();
    put_older_database_back(&mut hub);
    run_on_data_dir(hub.folder.path(), "admin-config").ok();
    hub.restart();
    list_clusters_as(&hub, &eve).fails(1, UNCONFIRMED);
    assert_eq!(hub.count_events("HistoryLost"), 1);

    // The next start does not find the same loss again.
    run_on_data_dir(hub.folder.path(), "confirm --all --except operator/eve").ok();
    hub.restart();
    assert_eq!(hub.count_events("HistoryLost"), 1);
    list_clusters_as(&hub, &eve).fails(1, UNCONFIRMED);
}

#[test]
fn a_dump_from_before_a_revocation_admits_nobody_at_any_replica() {
    let postgres = Postgres::start();
    let url = postgres.url();
    let mut first = hub_with_chart(&["--database-url", &url]);
    let mut second = first.replica();
    let fleet = SimulatedFleet::start(&first, &[second.url()], 2);
    let eve = second.run("operator create eve --role admin").ok();
    let dump = postgres.dump();

    // The first replica revokes an operator and a cluster, and dies once the second knows of that.
    first.run("operator revoke eve").ok();
    first.run("delete cluster site-1").ok();
    assert_eq!(second.names("clusters"), ["site-0"]);
    first.kill();

    // When the dump is loaded, the second replica locks out all but its own admin.
    postgres.load_dump(&dump);
    eventually_contains(|| list_clusters_as(&second, &eve).stderr, UNCONFIRMED);
    eventually_succeeds(|| second.run("get clusters"));
    eventually_eq(|| fleet.connected_now(), 0);
    let confirm =
        format!("confirm --all --except operator/eve,cluster/site-1 --database-url {url}");
    run_on_data_dir(second.folder.path(), &confirm).ok();

    // Hubs that start later see that the loss has been dealt with, and do not report it again.
    first.restart();
    second.restart();
    first.await_cluster("site-0", |status| status["connected"] == true);
    assert_eq!(first.count_events("HistoryLost"), 1);
    let warnings = first.get("cluster site-1")["status"]["warnings"].take();
    assert_contains(warnings, "unconfirmed");
}
