//! What was revoked does not work again after a restore, or after an older copy of the database is put back.

use std::fs;

use tonic::Code;
use towline_link::trust::PrivateKey;
use towline_link::wire::v1::RenewRequest;
use towline_link::wire::v1::enrolment_service_client::EnrolmentServiceClient;

use super::storage::*;
use super::*;

const UNCONFIRMED: &str = "is not confirmed since the hub was restored";

#[test]
fn a_restored_hub_trusts_only_what_an_admin_confirms() {
    let old = hub(&[]);
    let crowd = Crowd::of(&old, &[old.url()], 2);
    converge(&old, &web(1));
    let [ada, eve] = ["ada", "eve"].map(|name| {
        old.run(&format!("operator create {name} --role admin"))
            .ok()
    });
    let old_admin = admin_config(&old);
    let [kept_token, revoked_token] = [(); 2].map(|()| old.token("--uses 5"));
    let approval_token = old.token("--approval manual");
    let [bare_key, applicant_key] = [(); 2].map(|()| PrivateKey::generate().unwrap());
    let bare = old.enrol(&kept_token, "bare", &bare_key).unwrap();
    assert!(
        old.enrol(&approval_token, "applicant", &applicant_key)
            .is_err()
    );
    let restored = back_up_and_restore(&old, || {
        old.run("delete cluster site-1").ok();
        old.run("operator revoke eve").ok();
        old.run(&format!("token revoke {}", token_id(&revoked_token)))
            .ok();
    });
    let address = old.address;
    drop(old);
    let stamps = || {
        Vec::from_iter(
            crowd
                .members
                .iter()
                .map(|member| member.report.borrow().stamp.clone()),
        )
    };
    let before = stamps();

    let hub = Hub::start_in(restored, address, &[]);
    hub.apply(&web(2));
    let refusal =
        |token: &str, name: &str, key: &PrivateKey| hub.enrol(token, name, key).err().unwrap();
    let new_key = PrivateKey::generate().unwrap();
    for (token, name, key) in [
        (&kept_token, "new", &new_key),
        (&kept_token, "bare", &bare_key),
        (&approval_token, "new", &new_key),
    ] {
        let refusal = refusal(token, name, key);
        // An agent that has no identity yet goes on trying only at this code.
        assert_eq!(refusal.code(), Code::FailedPrecondition);
        assert_contains(refusal.message(), UNCONFIRMED);
    }
    let renewal = block_on(EnrolmentServiceClient::new(hub.dial(&bare)).renew(RenewRequest {}));
    assert_contains(renewal.unwrap_err().message(), UNCONFIRMED);
    for config in [&ada, &eve, &old_admin] {
        list_clusters_as(&hub, config).fails(1, UNCONFIRMED);
    }
    hub.run("cluster approve applicant").fails(1, UNCONFIRMED);
    assert_contains(
        &hub.get("cluster site-0")["status"]["warnings"],
        "towline hub confirm",
    );
    assert_contains(hub.run("get tokens").ok(), "unconfirmed");

    let confirm = |words: &str| at_hub(hub.folder.path(), &format!("confirm {words}"));
    let listed = confirm("--all --dry-run").ok();
    for name in [
        "cluster/site-1",
        "operator/admin",
        "operator/eve",
        &format!("token/{}", token_id(&revoked_token)),
    ] {
        assert_contains(&listed, name);
    }
    confirm("").fails(2, "--all");
    confirm("--all --except operator/eva").fails(1, "nothing was changed");
    confirm("operator/ada").ok();
    list_clusters_as(&hub, &ada).ok();
    assert_eq!(stamps(), before);

    let except = format!(
        "--except cluster/site-1,operator/eve --except token/{}",
        token_id(&revoked_token)
    );
    confirm(&format!("--all {except}")).fails(
        0,
        "1 cluster, 1 operator config and 1 token stay unconfirmed",
    );
    assert_eq!(hub.get("cluster bare")["status"]["warnings"], json!([]));
    eventually(stamps, |stamps| stamps[0] != before[0]);
    hub.enrol(&kept_token, "new", &new_key).unwrap();
    hub.run("cluster approve applicant").ok();
    list_clusters_as(&hub, &old_admin).ok();
    list_clusters_as(&hub, &eve).fails(1, UNCONFIRMED);
    assert_contains(
        refusal(&revoked_token, "other", &PrivateKey::generate().unwrap()).message(),
        UNCONFIRMED,
    );
    assert_eq!(stamps()[1], before[1]);

    // A site that takes the name with a new token needs no confirmation, and nor does what is revoked again.
    hub.enrol(
        &hub.token("--cluster site-1"),
        "site-1",
        &PrivateKey::generate().unwrap(),
    )
    .unwrap();
    hub.run("operator revoke eve").ok();
    hub.run(&format!("token revoke {}", token_id(&revoked_token)))
        .ok();
    assert_contains(confirm("--all").ok(), "nothing waits");
    assert_contains(hub.run("get audit").ok(), "hub confirm");
}

#[test]
fn an_older_database_file_is_a_restore_if_it_lacks_a_revocation() {
    let mut hub = hub(&[]);
    hub.run("cluster create far --offline").ok();
    let eve = hub.run("operator create eve --role admin").ok();
    let older = snapshot(&mut hub);
    let put_back = |hub: &mut Hub| {
        hub.process = None;
        for name in ["hub.db-wal", "hub.db-shm"] {
            _ = fs::remove_file(hub.folder.path().join(name));
        }
        fs::copy(
            older.path().join("hub.db"),
            hub.folder.path().join("hub.db"),
        )
        .unwrap();
    };
    hub.run("label cluster far ring=2").ok();
    put_back(&mut hub);
    hub.restart();
    list_clusters_as(&hub, &eve).ok();
    assert_eq!(hub.get("cluster far")["status"]["held"], true);

    hub.run("operator revoke eve").ok();
    put_back(&mut hub);
    // A command that comes before the hub must not wipe out the evidence.
    at_hub(hub.folder.path(), "admin-config").ok();
    hub.restart();
    list_clusters_as(&hub, &eve).fails(1, UNCONFIRMED);
    assert_eq!(hub.count_events("HistoryLost"), 1);
    at_hub(hub.folder.path(), "confirm --all --except operator/eve").ok();
    hub.restart();
    assert_eq!(hub.count_events("HistoryLost"), 1);
    list_clusters_as(&hub, &eve).fails(1, UNCONFIRMED);
}

#[test]
fn a_dump_from_before_a_revocation_admits_nobody_at_any_replica() {
    let postgres = Postgres::start();
    let url = postgres.url();
    let first = hub(&["--database-url", &url]);
    let mut second = first.replica();
    let crowd = Crowd::of(&first, &[second.url()], 2);
    let eve = second.run("operator create eve --role admin").ok();
    let dump = tempfile::NamedTempFile::new().unwrap();
    let path = dump.path().to_str().unwrap();
    postgres.tool("pg_dump", &["--clean", "--file", path, "-d", &url]);
    first.run("operator revoke eve").ok();
    first.run("delete cluster site-1").ok();
    // The replica that did not revoke them knows of it too.
    assert_eq!(names(&second, "clusters"), ["site-0"]);
    let Hub {
        folder,
        process,
        address,
        ..
    } = first;
    drop(process);

    postgres.tool(
        "psql",
        &[
            "--single-transaction",
            "-v",
            "ON_ERROR_STOP=1",
            "-f",
            path,
            "-d",
            &url,
        ],
    );
    eventually(
        || list_clusters_as(&second, &eve).stderr,
        |said| said.contains(UNCONFIRMED),
    );
    eventually(|| second.run("get clusters").code, |code| *code == Some(0));
    eventually(
        || crowd.tally.connected.load(Relaxed),
        |connected| *connected == 0,
    );
    let confirm =
        format!("confirm --all --except operator/eve,cluster/site-1 --database-url {url}");
    at_hub(second.folder.path(), &confirm).ok();

    // Hubs that start later find the loss answered.
    let first = Hub::start_in(folder, address, &["--database-url", &url]);
    second.restart();
    first.await_cluster("site-0", |status| status["connected"] == true);
    assert_eq!(first.count_events("HistoryLost"), 1);
    assert_contains(
        &first.get("cluster site-1")["status"]["warnings"],
        "unconfirmed",
    );
}
