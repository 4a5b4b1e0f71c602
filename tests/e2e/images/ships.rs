//! Images that reach offline sites' stores in bundles.

use std::path::PathBuf;

use serde_json::json;
use tempfile::TempDir;
use towline_model::Digest;

use super::{PAYLOAD_BYTES, SOURCE, Shop, till};
use crate::support::*;

/// An offline site with an image store.
struct Ship {
    site: Site,
    mirror: Mirror,
    _agent: Daemon,
}

/// A shop whose sites are ships, and the folder that is carried to them.
struct Harbour {
    shop: Shop,
    folder: TempDir,
}

impl Harbour {
    fn start(ships: &[&str]) -> Self {
        let harbour = Self {
            shop: Shop::start(),
            folder: TempDir::new().unwrap(),
        };
        for name in ships {
            harbour
                .at_hub(&format!("cluster create {name} --offline --label env=fv"))
                .ok();
        }
        std::fs::write(harbour.path("key"), harbour.at_hub("bundle key").ok()).unwrap();
        std::fs::create_dir(harbour.path("receipts")).unwrap();
        harbour
    }

    fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(file)
    }

    fn at_hub(&self, line: &str) -> Outcome {
        run(self.shop.hub.command(line).current_dir(&self.folder), b"")
    }

    /// In `line`, `./` stands for the carried folder.
    fn at_site(&self, site: &Site, line: &str) -> Outcome {
        site.run(&line.replace("./", &self.path("").display().to_string()))
    }

    fn agent_command(&self, site: &Site) -> std::process::Command {
        let mut command = towline(["agent", "--cluster-name", site.name, "--bundle-key"]);
        command
            .arg(self.path("key"))
            .args(["--namespace", &site.state_namespace, "--kubeconfig"])
            .arg(&site.cluster.kubeconfig);
        command
    }

    fn launch(&self, cluster: &'static Cluster, name: &'static str) -> Ship {
        let site = Site::new(cluster, name, String::new());
        let mirror = Mirror::new();
        let agent = Daemon::start(mirror.add_flags(&mut self.agent_command(&site)));
        Ship {
            site,
            mirror,
            _agent: agent,
        }
    }

    #[track_caller]
    fn import(&self, ship: &Ship) {
        let line = format!("bundle import ./out/{}.tar --wait", ship.site.name);
        self.at_site(&ship.site, &line).ok();
    }

    #[track_caller]
    fn return_receipts(&self, ships: &[&Ship]) {
        for Ship { site, .. } in ships {
            self.at_site(
                site,
                &format!("bundle receipt -o ./receipts/{}.json", site.name),
            )
            .ok();
        }
        self.at_hub("bundle acknowledge receipts").ok();
    }

    fn bundle_bytes(&self, ship: &str) -> usize {
        self.path(&format!("out/{ship}.tar"))
            .metadata()
            .unwrap()
            .len() as usize
    }

    fn bundle_has(&self, ship: &str, layer: &PackedLayer) -> bool {
        let files = untar(&self.path(&format!("out/{ship}.tar")));
        files.contains_key(&format!("blobs/sha256/{}", layer.digest().hex()))
    }
}

#[test]
fn a_fleet_of_ships_gets_its_images_and_then_deltas() {
    let harbour = Harbour::start(&["ship-1", "ship-2"]);
    let shop = &harbour.shop;
    let ships = [
        &harbour.launch(Cluster::first(), "ship-1"),
        &harbour.launch(Cluster::second(), "ship-2"),
    ];
    shop.publish("1", "first");
    shop.hub.apply(&shop.profile(&till("1")));

    // A bundle for another platform is refused before anything changes.
    harbour
        .at_hub("bundle create -l env=fv -o out --platform linux/arm64")
        .ok();
    let import = harbour.at_site(&ships[0].site, "bundle import ./out/ship-1.tar --dry-run");
    import.fails(
        1,
        "it has no build of source.invalid/shop/till:1 for linux/amd64",
    );

    let sent_before = shop.hub.metric("image_bytes_sent_total") as usize;
    harbour
        .at_hub("bundle create -l env=fv -o out --platform linux/amd64")
        .ok();
    let sent = shop.hub.metric("image_bytes_sent_total") as usize - sent_before;
    assert!(sent < PAYLOAD_BYTES * 3 / 2, "{sent}");
    assert!(!harbour.bundle_has("ship-2", &Registry::arm64_layer()));
    assert_eq!(harbour.path("out").read_dir().unwrap().count(), 2);
    let inspect = || harbour.at_hub("bundle inspect out/ship-1.tar").ok();
    assert_contains(inspect(), "shop/till:1  included, 1.1");
    let preview = harbour.at_site(&ships[0].site, "bundle import ./out/ship-1.tar --dry-run");
    assert_contains(preview.ok(), "shop/till:1");
    for ship in ships {
        harbour.import(ship);
        assert_eq!(ship.mirror.pull(&till("1")).unwrap(), "first");
    }
    harbour.return_receipts(&ships);

    // The receipts name the platform and the layers. Ship 1 then imports more bundles than an undo
    // can reach, and its receipts get lost. So each must work from what the first one listed.
    let versions = [
        ("a", "a"),
        ("b", "b"),
        ("2", "second"),
        ("3", "third"),
        ("4", "fourth"),
    ];
    for (tag, greeting) in versions {
        shop.publish(tag, greeting);
        shop.hub.apply(&shop.profile(&till(tag)));
        harbour.at_hub("bundle create -l env=fv -o out").ok();
        assert!(harbour.bundle_bytes("ship-1") < PAYLOAD_BYTES / 10);
        harbour.import(ships[0]);
        assert_eq!(ships[0].mirror.pull(&till(tag)).unwrap(), greeting);
        harbour
            .at_site(&ships[0].site, "bundle receipt -o ./lost")
            .ok();
    }
    assert_contains(inspect(), "included, with deltas");
    harbour.import(ships[0]);
    assert_eq!(shop.fetches_of(&shop.base), 1);

    // Ship 2's base has rotted. Its import changes nothing, and the next bundle has the whole layer.
    let base = ships[1].mirror.file(shop.layer("first").digest());
    std::fs::write(base, shop.layer("rotten").gzip).unwrap();
    let import = harbour.at_site(&ships[1].site, "bundle import ./out/ship-2.tar");
    import.fails(1, "part of the image source.invalid/shop/till:4");
    harbour.return_receipts(&ships);
    harbour.at_hub("bundle create -l env=fv -o out").ok();
    assert!(harbour.bundle_has("ship-2", &shop.layer("fourth")));
    harbour.import(ships[1]);
    assert_eq!(ships[1].mirror.pull(&till("4")).unwrap(), "fourth");

    // A bundle shows ship 1 that its receipt has arrived, and it keeps only the last two versions.
    harbour.import(ships[0]);
    let is_stored = |digest| ships[0].mirror.file(digest).exists();
    eventually_eq(|| is_stored(shop.layer("first").digest()), false);
    assert!(is_stored(Digest::of(&shop.layer("third").tar)));

    // Someone empties its store. The status says so, and one round trip mends it.
    for name in ["sha256", "partial"] {
        std::fs::remove_dir_all(ships[0].mirror.folder.path().join(name)).unwrap();
    }
    assert_eq!(ships[0].mirror.pull(&till("4")), None);
    let status = || harbour.at_site(&ships[0].site, "status").stdout;
    eventually_contains(status, "store has lost part of its images");
    harbour.return_receipts(&ships);
    harbour.at_hub("bundle create -l env=fv -o out").ok();
    harbour.import(ships[0]);
    assert_eq!(ships[0].mirror.pull(&till("4")).unwrap(), "fourth");
    eventually(status, |text| !text.contains("lost"));
}

#[test]
fn images_from_elsewhere_join_the_store_and_a_ship_without_one_is_as_before() {
    let harbour = Harbour::start(&["ship-1", "ship-2"]);
    let shop = &harbour.shop;
    let ship = harbour.launch(Cluster::first(), "ship-1");
    let plain = Site::new(Cluster::second(), "ship-2", String::new());
    let _plain_agent = Daemon::start(&mut harbour.agent_command(&plain));
    shop.publish("1", "first");
    let tool_layer = PackedLayer::of(b"", "tool");
    shop.registry.push_packed("other/tool", "1", &[&tool_layer]);
    let tool = format!("{SOURCE}/other/tool:1");
    let tool_profile = |note| shop.named_profile("tool", &json!({"image": tool, "note": note}));
    shop.hub
        .apply(&json!([shop.profile(&till("1")), tool_profile("a")]));

    // Nobody has asked for images, so the ship that turns out to have no store is not asked either.
    harbour.at_hub("bundle create -l env=fv -o out").ok();
    harbour
        .at_site(&plain, "bundle import ./out/ship-2.tar --wait")
        .succeeds_saying("images that only a site's image store can take");
    harbour
        .at_site(&plain, "bundle receipt -o ./receipts/ship-2.json")
        .ok();
    harbour.return_receipts(&[&ship]);
    harbour
        .at_hub("bundle create -l env=fv -o out")
        .succeeds_saying("only --images adds it");
    assert!(!harbour.bundle_has("ship-2", &shop.base));
    harbour.import(&ship);
    let status = || harbour.at_site(&ship.site, "status").stdout;
    eventually_contains(status, &format!("no Registry offers {tool}"));

    // With --images, the command line pulls what no Registry covers, once for both ships.
    let mirror = format!("--image-mirror {SOURCE}/other={}/other", shop.front.address);
    harbour
        .at_hub(&format!("bundle create -l env=fv -o out --images {mirror}"))
        .ok();
    assert_eq!(shop.fetches_of(&tool_layer), 1);
    harbour.import(&ship);
    assert_eq!(ship.mirror.pull(&tool).unwrap(), "tool");
    harbour
        .at_site(&plain, "bundle import ./out/ship-2.tar")
        .fails(1, "pass --registry");
    let site_registry = Registry::start_plain(unique_address());
    let line = format!(
        "bundle import ./out/ship-2.tar --registry http://{}",
        site_registry.address
    );
    harbour.at_site(&plain, &line).ok();
    assert!(site_registry.fetch("shop/till/manifests/1").is_some());

    // Bundles that say nothing of an image do not take it away.
    for note in ["b", "c"] {
        shop.hub.apply(&tool_profile(note));
        harbour.at_hub("bundle create -l env=fv -o out").ok();
        harbour.import(&ship);
        harbour.return_receipts(&[&ship]);
    }
    assert_eq!(ship.mirror.pull(&tool).unwrap(), "tool");

    // One ship's failure leaves the others their bundles.
    shop.hub.apply(&shop.profile(&till("missing")));
    std::fs::remove_dir_all(harbour.path("out")).unwrap();
    let create = harbour.at_hub("bundle create -l env=fv -o out");
    let create = create.fails(1, "1 of 2 clusters got no bundle: ship-1");
    assert_contains(create.stderr, "till:missing: its registry does not have it");
    assert!(harbour.path("out/ship-2.tar").exists());
    harbour
        .at_hub("bundle create -l env=none -o out")
        .fails(1, "no cluster matches");
}
