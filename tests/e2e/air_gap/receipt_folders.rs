//! Tests of `bundle acknowledge` with folders and with several files.

use super::*;

#[test]
fn a_folder_ends_with_the_newest_receipt_recorded_despite_bad_files() {
    let gap = AirGap::start();
    for folder in ["inbox", "inbox/archive", "empty"] {
        std::fs::create_dir(gap.path(folder)).unwrap();
    }

    // By name, the newest receipt is neither the first nor the last.
    gap.at_site("bundle receipt -o ./inbox/a.json").ok();
    gap.copy("inbox/a.json", "inbox/z.json");
    gap.apply_and_import(&web_at(&gap.site, "1.0.0"));
    gap.at_site("bundle receipt -o ./inbox/m.JSON").ok();
    gap.write("inbox/._m.json", "left by macOS");
    gap.write("inbox/notes.txt", "not a receipt");
    gap.write("inbox/0-cut.json", &gap.read("inbox/a.json")[..100]);

    let first = gap.at_hub("bundle acknowledge ./inbox ./absent.json");
    assert_contains(&first.stdout, "cluster/edge receipt acknowledged");
    assert_contains(&first.stderr, "0-cut.json: ");
    assert_contains(&first.stderr, "absent.json: No such file");
    assert_contains(&first.stderr, "notes.txt: its name does not end in .json");
    assert!(!first.stderr.contains("._m.json"), "{}", first.stderr);
    first.fails(1, "2 paths could not be acknowledged");
    assert_eq!(gap.hub.get("cluster edge")["status"]["behind"], false);

    // The older receipts are no failure, and not even `--force` records them.
    std::fs::remove_file(gap.path("inbox/0-cut.json")).unwrap();
    for arguments in ["./inbox", "--force ./inbox/m.JSON ./inbox/z.json"] {
        let again = gap.at_hub(&format!("bundle acknowledge {arguments}")).ok();
        assert_eq!(again, "cluster/edge receipt was acknowledged already\n");
    }

    gap.at_hub("bundle acknowledge ./empty")
        .fails(1, "the folder has no .json file");
}
