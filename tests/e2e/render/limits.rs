//! A chart that would never end, or would use up memory, must instead make `towline template` exit
//! with 1 and a short message that names the file and the limit.

use flate2::Compression;
use flate2::write::GzEncoder;

use super::{Towline, chart_folder};
use crate::support::assert_contains;

/// Renders a chart with `content` at `path`. The message must contain `location` and `limit`.
#[track_caller]
fn assert_stopped(path: &str, content: &str, location: &str, limit: &str) {
    let chart = chart_folder([(path, content)]);
    let message = Towline.render(&chart, &[]).fails(1, location).stderr;
    assert_contains(&message, limit);
    assert_contains(&message, "the limit of");
    assert!(message.len() < 2000, "{message}");
}

#[track_caller]
fn assert_template_stopped(template: &str, limit: &str) {
    assert_stopped(
        "templates/bad.yaml",
        template,
        "web/templates/bad.yaml",
        limit,
    );
}

/// Returns YAML in which each of 30 lines expands to twice the size of the one before.
fn alias_bomb() -> String {
    let mut yaml = "a0: &a0 [x, x]\n".to_owned();
    for level in 1..30 {
        let previous = level - 1;
        yaml.push_str(&format!(
            "a{level}: &a{level} [*a{previous}, *a{previous}]\n"
        ));
    }
    yaml
}

/// Returns a `1` within 200,000 levels of `open` and `close`.
fn deeply_nested(open: &str, close: &str) -> String {
    format!("{}1{}", open.repeat(200_000), close.repeat(200_000))
}

#[test]
fn endless_and_oversized_templates_are_stopped() {
    endless_recursion_is_stopped();
    oversized_strings_and_lists_are_stopped();
    deep_nesting_and_alias_bombs_are_stopped();
    walking_a_cyclic_or_exponential_value_is_stopped();
}

fn endless_recursion_is_stopped() {
    for template in [
        r#"{{ define "a" }}{{ include "a" . }}{{ end }}{{ include "a" . }}"#,
        r#"{{ define "a" }}{{ template "a" }}{{ end }}{{ template "a" }}"#,
        r#"{{ $t := "{{ tpl . . }}" }}{{ tpl $t $t }}"#,
    ] {
        assert_template_stopped(template, "5000 levels");
    }

    // With 900 parentheses around each call, the stack runs out before the levels do.
    let call = format!("{}include `a` .{}", "(".repeat(900), ")".repeat(900));
    let template = [
        "{{ define `a` }}{{ ",
        &call,
        " }}{{ end }}{{ template `a` }}",
    ]
    .concat();
    assert_template_stopped(&template, "MiB of stack");
}

fn oversized_strings_and_lists_are_stopped() {
    // These pass the limit on one string.
    for template in [
        "{{ repeat 20000000000 `x` }}",
        "{{ indent 20000000000 `x` }}{{ randAlpha 20000000000 }}",
        "{{ $a := `x` }}{{ range 99 }}{{ $a = print $a $a }}{{ end }}",
        "{{ $a := repeat 99999 `x` }}{{ replace `x` $a $a }}",
        "{{ range 99999 }}{{ repeat 99999 `x` }}{{ end }}",
    ] {
        assert_template_stopped(template, "64 MiB");
    }

    // These pass the limit on all memory.
    for template in [
        "{{ until 10000000000 }}",
        "{{ $a := list }}{{ range 99 }}{{ $a = append $a (repeat 50000000 `x`) }}{{ end }}",
    ] {
        assert_template_stopped(template, "512 MiB");
    }
}

fn deep_nesting_and_alias_bombs_are_stopped() {
    // The template itself is nested too deeply.
    let parentheses = deeply_nested("(", ")");
    assert_template_stopped(&format!("{{{{ {parentheses} }}}}"), "1000 levels");
    assert_template_stopped(&deeply_nested("{{ if 1 }}", "{{ end }}"), "1000 levels");

    // The data that it prints or parses is too deep or too large.
    let lists = deeply_nested("[", "]");
    let aliases = alias_bomb();
    assert_template_stopped(&format!("a: {lists}"), "128 levels");
    assert_template_stopped(&format!("{{{{ fromYaml `{lists}` }}}}"), "128 levels");
    assert_template_stopped(&format!("{{{{ fromJson `{lists}` }}}}"), "1000 levels");
    assert_template_stopped(&format!("{{{{ fromYaml `{aliases}` }}}}"), "aliases");
    assert_template_stopped(&aliases, "aliases");

    // The data that it builds is too deep.
    assert_template_stopped(
        "{{ $a := list }}{{ range 300000 }}{{ $a = list $a }}{{ end }}{{ $b := toJson $a }}",
        "1000 levels",
    );
}

fn walking_a_cyclic_or_exponential_value_is_stopped() {
    // `$a` and `$b` are maps that each contain themselves.
    const CYCLES: &str =
        r#"{{ $a := dict }}{{ $_ := set $a "a" $a }}{{ $b := dict }}{{ $_ := set $b "a" $b }}"#;
    for pipeline in [
        "$a",
        "toYaml $a",
        "toYamlPretty $a",
        "toJson $a",
        "toToml $a",
        "quote $a",
        "deepCopy $a",
        "deepEqual $a $b",
        "merge $a $b",
    ] {
        assert_template_stopped(&format!("{CYCLES}{{{{ {pipeline} }}}}"), "contains itself");
    }

    // `$a` has sixty levels that each hold the next one twice. It is small until it is printed.
    const DOUBLING: &str =
        "{{ $a := list (repeat 9999 `x`) }}{{ range until 60 }}{{ $a = list $a $a }}{{ end }}";
    for pipeline in ["$a", "toJson $a"] {
        assert_template_stopped(&format!("{DOUBLING}{{{{ {pipeline} }}}}"), "64 MiB");
    }
}

/// Depending on the build and the machine, either the limit on steps or that on time comes first.
#[test]
fn an_endless_loop_is_stopped() {
    assert_stopped(
        "templates/bad.yaml",
        "{{ range 10000000000 }}{{ end }}",
        "web/templates/bad.yaml:1",
        "rendering takes",
    );
}

#[test]
fn one_function_call_that_allocates_past_the_limit_is_stopped() {
    // Seven strings of 60 MB leave too little memory for `snakecase`.
    let template = "{{ $a := repeat 60000000 `x` }}\
        {{ $b := list (print $a 1) (print $a 2) (print $a 3) \
        (print $a 4) (print $a 5) (print $a 6) }}\
        {{ snakecase $a }}";
    assert_template_stopped(template, "512 MiB");
}

/// Returns a small archive that expands to 30 files of 4 MiB.
fn gzip_bomb() -> Vec<u8> {
    let zeros = vec![0; 4 << 20];
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for number in 0..30 {
        let mut header = tar::Header::new_gnu();
        header.set_size(zeros.len() as u64);
        let path = format!("web/files/{number}");
        archive.append_data(&mut header, path, &zeros[..]).unwrap();
    }
    archive.into_inner().unwrap().finish().unwrap()
}

#[test]
fn oversized_values_and_archives_are_stopped() {
    let unclosed_lists = format!("a: {}", "[".repeat(200_000));
    assert_stopped("values.yaml", &alias_bomb(), "values.yaml", "aliases");
    assert_stopped("values.yaml", &unclosed_lists, "values.yaml", "128 levels");

    let folder = chart_folder([("bomb.tgz", gzip_bomb())]);
    Towline
        .render(folder.path().join("bomb.tgz"), &[])
        .fails(1, "bomb.tgz: it expands past the limit of 100 MiB");
}
