//! Tests of bundles and receipts that must be refused, and of imports that are interrupted.

use towline_agent::blobs::BlobStore;
use towline_agent::mailbox::{self, BundleImport, SiteAnswer, SiteRequest};
use towline_agent::release::{ApiServer, StateStore};
use towline_link::bundle::{ASSIGNMENT_PATH, Bundle};
use towline_model::Digest;

use super::*;

/// Starts an unrelated hub, which also has an offline cluster called `edge`.
fn start_foreign_hub() -> Hub {
    let hub = Hub::start(&[]);
    hub.run("cluster create edge --offline").ok();
    hub
}

/// Writes the file `foreign`, which is a bundle that an unrelated hub has signed.
fn create_foreign_bundle(gap: &AirGap) {
    let command = format!("bundle create --cluster edge -o {}", gap.path("foreign"));
    start_foreign_hub().run(&command).ok();
}

/// Writes damaged copies of a bundle. A bundle is a tar archive that starts with its signed list of
/// contents, and this one ends with a chart.
fn write_damaged_copies(gap: &AirGap, bundle: &[u8]) {
    const TAR_HEADER_BYTES: usize = 512;
    const TAR_END_MARKER: &[u8] = &[0; 1024];
    let with_bit_flipped = |offset: usize| {
        let mut copy = bundle.to_vec();
        copy[offset] ^= 1;
        copy
    };
    let chart_header = memchr::memmem::rfind(bundle, b"towline/charts/").unwrap();

    gap.write("empty", "");
    gap.write("short", &bundle[..bundle.len() - 1]);
    gap.write("long", [bundle, b"x"].concat());
    gap.write("half", &bundle[..bundle.len() / 2]);
    gap.write(
        "no-chart",
        [&bundle[..chart_header], TAR_END_MARKER].concat(),
    );
    gap.write("altered-list", with_bit_flipped(TAR_HEADER_BYTES + 18));
    gap.write(
        "altered-chart",
        with_bit_flipped(chart_header + TAR_HEADER_BYTES + 88),
    );
}

#[test]
fn a_bad_bundle_is_refused_with_its_reason_and_changes_nothing() {
    let gap = AirGap::start();
    let AirGap { hub, site, .. } = &gap;

    // The site runs version 1. The bundle `older` predates that, and `good` would upgrade it.
    gap.create_bundle("older", "");
    gap.apply_and_import(&web_at(site, "1.0.0"));
    gap.return_receipt();
    hub.push(&app_chart("2.0.0"));
    hub.apply(&web_at(site, "2.0.0"));
    gap.create_bundle("good", "");

    // The other bad files are a bundle for another cluster, one from another hub, and damaged
    // copies of `good`.
    hub.run("cluster create other --offline --label env=fv")
        .ok();
    gap.at_hub("bundle create --cluster other -o ./other").ok();
    create_foreign_bundle(&gap);
    write_damaged_copies(&gap, &gap.read("good"));

    // Each case is a file, and the reason that importing it must give.
    let state_before = gap.agent_state();
    for (file, reason) in [
        ("older", "older than what the site has"),
        ("other", "made for the cluster other"),
        ("foreign", "another hub's key"),
        ("key", "not a towline bundle"),
        ("absent", "No such file"),
        ("empty", "cut short"),
        ("short", "cut short"),
        ("long", "follow its end"),
        ("half", "cut short"),
        ("no-chart", ".tgz is missing"),
        ("altered-list", "signature does not match"),
        ("altered-chart", "does not have the digest that was signed"),
    ] {
        gap.at_site(&format!("bundle import ./{file}"))
            .fails(1, reason);
        assert!(gap.agent_state() == state_before, "{file} changed the site");
    }

    // A misused flag is refused, and `bundle inspect` checks the signature too.
    gap.at_site("bundle import ./good --set replicas=2")
        .fails(2, "need --install-agent");
    gap.at_hub("bundle inspect ./foreign --key ./key")
        .fails(1, "another hub's key");

    // The next bundle leaves out a chart that the receipt showed, but which the site then loses.
    hub.apply(&web_with(site, json!({"replicas": 2})));
    gap.create_bundle("delta", "");
    let release = hub.get("releases web --cluster edge");
    let chart_digest: Digest = release["spec"]["digest"].as_str().unwrap().parse().unwrap();
    let chunk = format!(
        "{}/towline.chunk.{}.0",
        site.state_path(),
        chart_digest.short_hex()
    );
    site.cluster.request("DELETE", &chunk, &Value::Null);

    // That bundle is refused, and a full one works.
    gap.at_site("bundle import ./delta")
        .fails(1, "leaves out the chart app 1.0.0, which the site lacks");
    gap.create_bundle("full", "--full");
    gap.at_site("bundle import ./full --wait").ok();
}

#[test]
fn an_older_bundle_or_receipt_undoes_nothing() {
    let gap = AirGap::start();
    let AirGap { hub, site, .. } = &gap;

    // Version 1 is installed, and the test keeps that bundle and its receipt.
    gap.apply_and_import(&web_at(site, "1.0.0"));
    gap.copy("bundle", "first");
    gap.return_receipt();
    gap.copy("receipt", "installed");

    // It is uninstalled, but that receipt does not yet reach the hub. Then version 2 is installed.
    hub.run("delete profile web").ok();
    gap.create_bundle("removal", "");
    gap.at_site("bundle import ./removal --wait").ok();
    gap.at_site("bundle receipt -o ./removed").ok();
    hub.push(&app_chart("2.0.0"));
    gap.apply_and_import(&web_at(site, "2.0.0"));

    // The site refuses both of the earlier bundles.
    for file in ["first", "removal"] {
        gap.at_site(&format!("bundle import ./{file}"))
            .fails(1, "older than what the site has");
    }
    assert_eq!(gap.web_version(), "2.0.0");

    // The hub accepts the late receipt, which says nothing of what was assigned after it.
    gap.at_hub("bundle acknowledge ./removed").ok();
    assert_eq!(hub.get("cluster edge")["status"]["behind"], true);
    hub.run("wait profile/web --for=healthy --timeout=1s")
        .fails(1, "web");

    // A fresh receipt shows version 2.
    gap.return_receipt();
    let installed_at_hub = || hub.get("releases web --cluster edge")["status"]["installed"].take();
    let installed = installed_at_hub();
    assert_eq!(installed["version"], "2.0.0");

    // From then on, no older, altered or malformed receipt changes what the hub knows.
    let mut altered: Value = serde_json::from_slice(&gap.read("receipt")).unwrap();
    altered["receipt"]["releases"] = json!([]);
    gap.write("altered", altered.to_string());
    gap.write("empty", "");
    for (file, reason) in [
        ("installed", "older than what the hub has heard"),
        ("removed", "older than what the hub has heard"),
        ("altered", "signature does not match"),
        ("empty", "cut short"),
        ("key", "not a towline receipt"),
    ] {
        gap.at_hub(&format!("bundle acknowledge ./{file}"))
            .fails(1, reason);
        assert_eq!(installed_at_hub(), installed, "{file}");
    }
    assert_eq!(hub.get("cluster edge")["status"]["behind"], false);
}

/// Hands a bundle to the agent as `bundle import` does, but without that command's own checks.
async fn offer_unchecked(site: &Site, bundle: Bundle) -> SiteAnswer {
    let api = ApiServer {
        client: site.cluster.client.clone(),
    };
    let store = StateStore::new(&api, &site.state_namespace.parse().unwrap());
    let blobs = BlobStore::new(store.clone());

    let assignment = bundle.read(ASSIGNMENT_PATH).unwrap().unwrap();
    blobs.write(&assignment).await.unwrap();
    let offer = BundleImport {
        manifest: blobs.write(&bundle.manifest_bytes).await.unwrap(),
        signature: String::from_utf8(bundle.signature_bytes).unwrap(),
        key: None,
        images_in_registry: None,
        fills_image_store: false,
    };
    mailbox::ask(&store, &SiteRequest::Import(offer), WAIT_TIMEOUT)
        .await
        .unwrap()
}

#[test]
fn the_agent_checks_the_signature_itself() {
    let gap = AirGap::start();
    create_foreign_bundle(&gap);
    gap.site
        .await_status(|status| status["agent"]["running"] == true);

    // The agent refuses the bundle, and deletes what was stored of it.
    let bundle = Bundle::open(std::fs::File::open(gap.path("foreign")).unwrap()).unwrap();
    let answer = block_on(offer_unchecked(&gap.site, bundle));
    assert!(matches!(answer, SiteAnswer::Refused(reason) if reason.contains("another hub's key")));
    eventually(|| gap.site.chunks(), Vec::is_empty);
}

#[test]
fn an_import_can_be_killed_at_any_write_and_run_again() {
    /// An import writes the assignment, the chart, the list of contents and its request.
    const WRITES: usize = 4;
    let gap = AirGap::start();
    gap.hub.apply(&web_at(&gap.site, "1.0.0"));
    gap.create_bundle("bundle", "");
    gap.site
        .await_status(|status| status["agent"]["running"] == true);

    // In each round one write takes effect and is never answered. The import is killed when the
    // round ends.
    let proxy = ApiProxy::in_front_of(gap.site.cluster);
    let hang_after_write = Fault {
        takes_effect: true,
        code: None,
        hangs_later_requests: true,
    };
    for earlier_writes in 0..WRITES {
        proxy.schedule_fault(earlier_writes, hang_after_write);
        let mut command = towline(["bundle", "import", &gap.path("bundle")]);
        command
            .args(["--agent-namespace", &gap.site.state_namespace])
            .env("KUBECONFIG", proxy.kubeconfig.path());
        let _import = Daemon::start(&mut command);
        eventually(|| proxy.faulted_request(), Option::is_some);
        proxy.clear_fault();
    }

    // An undisturbed import then succeeds, and the release was installed only once.
    gap.at_site("bundle import ./bundle --wait").ok();
    assert_eq!(gap.site.helm_history("web"), ["1 deployed"]);
}

#[test]
fn the_hub_accepts_only_receipts_signed_by_the_sites_first_key_until_a_reset() {
    let mut gap = AirGap::start();
    gap.apply_and_import(&web_at(&gap.site, "1.0.0"));
    gap.return_receipt();
    let receipt = String::from_utf8(gap.read("receipt")).unwrap();

    // An edited or truncated receipt is refused.
    gap.write("forged", receipt.replace("Healthy", "Missing"));
    gap.at_hub("bundle acknowledge ./forged")
        .fails(1, "signature does not match");
    gap.write("short", &receipt[..receipt.len() / 2]);
    gap.at_hub("bundle acknowledge ./short")
        .fails(1, "cut short");

    // One that a Windows editor has saved, with a byte-order mark and CRLF, is accepted.
    gap.write(
        "windows",
        format!("\u{feff}{}", receipt.replace('\n', "\r\n")),
    );
    gap.at_hub("bundle acknowledge ./windows").ok();

    // Another hub refuses the genuine receipt.
    start_foreign_hub()
        .run(&format!("bundle acknowledge {}", gap.path("receipt")))
        .fails(1, "trusts another hub's bundle key");

    // A new cluster replaces the site. It has another key, so its receipt is refused.
    gap.site = Site::new(Cluster::second(), "edge", String::new());
    gap.restart_agent();
    gap.at_site("bundle receipt -o ./new").ok();
    gap.at_hub("bundle acknowledge ./new")
        .fails(1, "towline cluster reset edge");

    // A reset revokes the old key, forgets which charts the site had, and accepts the new key.
    gap.hub.run("cluster reset edge").ok();
    gap.at_hub("bundle acknowledge ./receipt")
        .fails(1, "was revoked");
    let bundle = gap.create_bundle("bundle", "");
    assert_eq!(bundle["releases"][0]["chartIncluded"], true);
    gap.at_hub("bundle acknowledge ./new").ok();
    gap.at_site("bundle import ./bundle --wait").ok();
}
