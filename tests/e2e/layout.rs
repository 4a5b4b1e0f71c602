//! Dependencies point inward. `docs/architecture.md` has the table, and this holds the code to it.

use std::collections::BTreeSet;
use std::fs;

#[test]
fn each_module_uses_only_what_the_architecture_allows() {
    let table = fs::read_to_string("docs/architecture.md").unwrap();
    let mut checked = 0;
    for file in glob::glob("src/*/**/*.rs").unwrap().map(Result::unwrap) {
        let module = file.iter().nth(1).unwrap().to_str().unwrap();
        let row = table
            .lines()
            .find(|line| line.starts_with(&format!("| `{module}` |")))
            .unwrap_or_else(|| panic!("{module} is not in the table"));
        let allowed: BTreeSet<_> = row.split('|').nth(3).unwrap().split(',').map(str::trim).chain([module]).collect();
        let source = fs::read_to_string(&file).unwrap();
        for used in source.split("crate::").skip(1).flat_map(modules_named) {
            assert!(allowed.contains(used) || allowed.contains("all"), "{} uses {used}", file.display());
            checked += 1;
        }
    }
    assert!(checked > 100);
}

/// From the text after `crate::`, which is one path or a group of them in braces.
fn modules_named(text: &str) -> Vec<&str> {
    fn first_word(path: &str) -> Option<&str> {
        path.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next().filter(|word| !word.is_empty())
    }
    let Some(group) = text.strip_prefix('{').and_then(|rest| rest.split("};").next()) else {
        return Vec::from_iter(first_word(text));
    };
    let mut depth = 0;
    let separates = |c| {
        depth += i32::from(c == '{') - i32::from(c == '}');
        c == ',' && depth == 0
    };
    group.split(separates).filter_map(first_word).collect()
}
