//! A hostile chart ends with exit status 1, and a message that names the file and the limit.

use super::{folder, ours};
use crate::support::assert_contains;

#[track_caller]
fn assert_stopped(files: &[(&str, &str)], file: &str, limit: &str) {
    let outcome = ours(folder(files.iter().copied()).path(), &[]).fails(1, file);
    assert_contains(&outcome.stderr, limit);
    assert!(
        outcome.stderr.contains("the limit of") && outcome.stderr.len() < 2000,
        "{}",
        outcome.stderr
    );
}

const CYCLE: &str =
    r#"{{ $a := dict }}{{ $_ := set $a "a" $a }}{{ $b := dict }}{{ $_ := set $b "a" $b }}"#;
/// Sixty levels that each hold the next twice.
const DOUBLED: &str =
    "{{ $a := list (repeat 9999 `x`) }}{{ range until 60 }}{{ $a = list $a $a }}{{ end }}";

fn alias_bomb() -> String {
    (1..30).fold("a0: &a0 [x, x]\n".to_owned(), |text, level| {
        format!("{text}a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1)
    })
}

#[test]
fn endless_and_oversized_templates_are_stopped() {
    let nested =
        |open: &str, close: &str| format!("{}1{}", open.repeat(200_000), close.repeat(200_000));
    let mut templates = vec![
        (
            r#"{{ define "a" }}{{ include "a" . }}{{ end }}{{ include "a" . }}"#.to_owned(),
            "5000 levels",
        ),
        (
            r#"{{ define "a" }}{{ template "a" }}{{ end }}{{ template "a" }}"#.to_owned(),
            "5000 levels",
        ),
        (
            r#"{{ $t := "{{ tpl . . }}" }}{{ tpl $t $t }}"#.to_owned(),
            "5000 levels",
        ),
        (
            format!(
                "{{{{ define `a` }}}}{{{{ {}include `a` .{} }}}}{{{{ end }}}}{{{{ template `a` }}}}",
                "(".repeat(900),
                ")".repeat(900)
            ),
            "MiB of stack",
        ),
        ("{{ until 10000000000 }}".to_owned(), "512 MiB"),
        ("{{ repeat 20000000000 `x` }}".to_owned(), "64 MiB"),
        (
            "{{ indent 20000000000 `x` }}{{ randAlpha 20000000000 }}".to_owned(),
            "64 MiB",
        ),
        (
            "{{ $a := `x` }}{{ range 99 }}{{ $a = print $a $a }}{{ end }}".to_owned(),
            "64 MiB",
        ),
        (
            "{{ $a := repeat 99999 `x` }}{{ replace `x` $a $a }}".to_owned(),
            "64 MiB",
        ),
        (
            "{{ range 99999 }}{{ repeat 99999 `x` }}{{ end }}".to_owned(),
            "64 MiB",
        ),
        (
            "{{ $a := list }}{{ range 99 }}{{ $a = append $a (repeat 50000000 `x`) }}{{ end }}"
                .to_owned(),
            "512 MiB",
        ),
        (format!("{{{{ {} }}}}", nested("(", ")")), "1000 levels"),
        (nested("{{ if 1 }}", "{{ end }}"), "1000 levels"),
        (format!("a: {}", nested("[", "]")), "128 levels"),
        (
            format!("{{{{ fromYaml `{}` }}}}", nested("[", "]")),
            "128 levels",
        ),
        (
            format!("{{{{ fromJson `{}` }}}}", nested("[", "]")),
            "1000 levels",
        ),
        (format!("{{{{ fromYaml `{}` }}}}", alias_bomb()), "aliases"),
        (alias_bomb(), "aliases"),
        (
            "{{ $a := list }}{{ range 300000 }}{{ $a = list $a }}{{ end }}{{ $b := toJson $a }}"
                .to_owned(),
            "1000 levels",
        ),
    ];
    let walks = [
        "$a",
        "toYaml $a",
        "toYamlPretty $a",
        "toJson $a",
        "toToml $a",
        "quote $a",
        "deepCopy $a",
        "deepEqual $a $b",
        "merge $a $b",
    ];
    templates.extend(walks.map(|walk| (format!("{CYCLE}{{{{ {walk} }}}}"), "contains itself")));
    templates
        .extend(["$a", "toJson $a"].map(|walk| (format!("{DOUBLED}{{{{ {walk} }}}}"), "64 MiB")));
    for (template, limit) in templates {
        assert_stopped(
            &[("templates/bad.yaml", &template)],
            "web/templates/bad.yaml",
            limit,
        );
    }
}

/// By its steps or by the clock, whichever this build and machine reach first.
#[test]
fn an_endless_loop_is_stopped() {
    assert_stopped(
        &[("templates/bad.yaml", "{{ range 10000000000 }}{{ end }}")],
        "web/templates/bad.yaml:1",
        "rendering takes",
    );
}

#[test]
fn a_function_that_asks_for_too_much_at_once_is_stopped() {
    let template = "{{ $a := repeat 60000000 `x` }}{{ $b := list (print $a 1) (print $a 2) (print $a 3) (print $a 4) (print $a 5) (print $a 6) }}{{ snakecase $a }}";
    assert_stopped(
        &[("templates/bad.yaml", template)],
        "web/templates/bad.yaml",
        "512 MiB",
    );
}

#[test]
fn hostile_values_and_archives_are_stopped() {
    assert_stopped(&[("values.yaml", &alias_bomb())], "values.yaml", "aliases");
    assert_stopped(
        &[("values.yaml", &format!("a: {}", "[".repeat(200_000)))],
        "values.yaml",
        "128 levels",
    );

    let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(
        Vec::new(),
        flate2::Compression::fast(),
    ));
    for number in 0..30 {
        let mut header = tar::Header::new_gnu();
        header.set_size(4 << 20);
        archive
            .append_data(
                &mut header,
                format!("web/files/{number}"),
                &vec![0; 4 << 20][..],
            )
            .unwrap();
    }
    let holder = folder([("bomb.tgz", archive.into_inner().unwrap().finish().unwrap())]);
    ours(holder.path().join("bomb.tgz"), &[])
        .fails(1, "bomb.tgz: it expands past the limit of 100 MiB");
}
