//! The engine for the templates in a profile, which follow those of Sveltos.
//!
//! They differ from a chart's templates in three ways. A missing map key is an error. Functions
//! whose result varies are not available. The functions in `resources` are added, which reach the
//! objects that the profile's `templateResourceRefs` name.

mod reads;
mod resources;

use foldhash::HashMap;
use resources::SharedResources;
use serde_json::Value as Json;

use super::syntax::Definitions;
use super::{Error, Result, Templates, Value};

/// The file name that errors show.
const TEMPLATE_NAME: &str = "template";

/// The key in a template's data that holds the referenced objects, by their identifiers.
const RESOURCES_KEY: &str = "MgmtResources";

/// The functions that a profile may not call. A cluster is planned again at every change to the
/// fleet, and a new result from one of these would upgrade its releases each time.
const NONDETERMINISTIC_FUNCTIONS: &[&str] = &[
    "now",
    "ago",
    "randAlphaNum",
    "randAlpha",
    "randNumeric",
    "randAscii",
    "randBytes",
    "randInt",
    "shuffle",
    "uuidv4",
    "genPrivateKey",
    "genCA",
    "genCAWithKey",
    "genSelfSignedCert",
    "genSelfSignedCertWithKey",
    "genSignedCert",
    "genSignedCertWithKey",
    "bcrypt",
    "htpasswd",
    "encryptAES",
    "getHostByName",
];

/// Renders the templates of profiles. It parses each text once, however many clusters that text is
/// rendered for.
pub struct ProfileTemplates {
    /// The engine. It holds the definitions of one text at a time, so that no text sees another's.
    templates: Templates,
    /// The definitions of each text that has been parsed.
    definitions_by_text: HashMap<String, Definitions>,
    /// The referenced objects of the render that is under way.
    resources: SharedResources,
}

impl Default for ProfileTemplates {
    fn default() -> Self {
        let resources = SharedResources::default();
        let mut templates = Templates::new(resources::functions(&resources));
        templates.is_strict = true;
        for name in NONDETERMINISTIC_FUNCTIONS {
            templates.callees.remove(name.as_bytes());
        }
        Self {
            templates,
            definitions_by_text: HashMap::default(),
            resources,
        }
    }
}

impl ProfileTemplates {
    /// Checks the syntax of `text`, and keeps the parsed form for [`Self::render`].
    pub fn parse(&mut self, text: &str) -> Result<()> {
        if self.definitions_by_text.contains_key(text) {
            return Ok(());
        }
        self.templates.definitions.clear();
        self.templates
            .add(TEMPLATE_NAME, text.into())
            .map_err(explain_nondeterministic_function)?;

        let definitions = std::mem::take(&mut self.templates.definitions);
        self.definitions_by_text
            .insert(text.to_owned(), definitions);
        Ok(())
    }

    /// Returns paths such as `.Cluster.metadata.name`, under which lies everything that `text` can
    /// read of its data. The empty path is all of it. The paths leave out what functions such as
    /// `getResource` read. A text that cannot be parsed reads nothing.
    pub fn data_paths(&mut self, text: &str) -> Vec<String> {
        if self.parse(text).is_err() {
            return Vec::new();
        }
        let top_level = self.definitions_by_text[text].get(TEMPLATE_NAME.as_bytes());
        top_level.map_or_else(Vec::new, |template| reads::data_paths(template))
    }

    /// Renders `text` with `data` as its dot. Functions such as `getResource` find their objects
    /// under `MgmtResources` in `data`. The template works on a copy, so no other template sees
    /// what it changes.
    pub fn render(&mut self, text: &str, data: &Json) -> Result<String> {
        self.parse(text)?;
        let definitions = &self.definitions_by_text[text];
        self.templates.definitions.clone_from(definitions);

        let keeps_integers = true;
        let data = Value::from_json(data, keeps_integers);
        let resources = data
            .as_map()
            .and_then(|data| data.get(RESOURCES_KEY)?.as_map().cloned());
        self.resources.replace(resources.unwrap_or_default());

        let output = self.templates.render(TEMPLATE_NAME, data)?;
        String::from_utf8(output).map_err(|_| Error::new("it gave text that is not UTF-8"))
    }
}

/// Adds the reason to an error about a function that charts have and profiles do not.
fn explain_nondeterministic_function(error: Error) -> Error {
    match error.undefined_function() {
        Some(name) if NONDETERMINISTIC_FUNCTIONS.contains(&name) => error.prefixed(
            "its result would change each time, so use it in a chart and not in a profile",
        ),
        _ => error,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn data() -> Json {
        json!({
            "Cluster": {"labels": {"env": "fv"}},
            "MgmtResources": {"App": {"spec": {"replicas": 1, "paused": true}}},
        })
    }

    #[test]
    fn templates_read_and_edit_their_own_copy_of_the_data() {
        let cases = [
            (
                "`index` tolerates a missing key",
                "{{ .Cluster.labels.env }} {{ index .Cluster.labels `ring` | default 0 }}",
                "fv 0",
            ),
            (
                "`setField` gives the edited object as YAML",
                "{{ setField `App` `spec.replicas` (int64 5) }}",
                "spec:\n  paused: true\n  replicas: 5",
            ),
            (
                "the earlier edit is gone, and what is missing prints nothing",
                "{{ getField `App` `spec.replicas` }}{{ getField `App` `a.b` }}{{ copy `None` }}",
                "1",
            ),
            (
                "edits can be chained",
                "{{ chainRemoveField (chainSetField (getResource `App`) `a.b` 2) `spec` \
                 | toJson }}",
                r#"{"a":{"b":2}}"#,
            ),
            (
                "a missing resource is false",
                "{{ if getResource `None` }}found{{ end }}",
                "",
            ),
        ];

        let mut templates = ProfileTemplates::default();
        for (case, text, expected) in cases {
            let output = templates.render(text, &data());
            assert_eq!(output.as_deref(), Ok(expected), "{case}");
        }
    }

    #[test]
    fn a_template_does_not_see_what_another_defines() {
        let mut templates = ProfileTemplates::default();
        let output = templates.render("{{ define `x` }}y{{ end }}", &data());
        assert_eq!(output.as_deref(), Ok(""));

        let error = templates.render("{{ template `x` }}", &data()).unwrap_err();
        assert_eq!(error.message(), "template \"x\" not defined");
    }

    #[test]
    fn the_paths_cover_all_that_a_template_can_read() {
        let cases: [(&str, &[&str]); 8] = [
            ("{{ .A.b | default $.C }}", &[".A.b", ".C"]),
            ("{{ toYaml . }}{{ index $ `A` }}", &["", ""]),
            ("{{ (index .A `b`).c }}", &[".A"]),
            ("{{ $a := .A }}{{ $a.b }}", &[".A"]),
            (
                "{{ with .A }}{{ .b }}{{ $.C }}{{ else }}{{ .D }}{{ end }}",
                &[".A", ".C", ".D"],
            ),
            (
                "{{ range .A }}{{ . }}{{ end }}{{ if .B }}{{ .C }}{{ end }}",
                &[".A", ".B", ".C"],
            ),
            (
                "{{ define `x` }}{{ .b }}{{ end }}{{ template `x` .A }}",
                &[".A"],
            ),
            ("{{ block `x` . }}{{ .A }}{{ end }}", &[""]),
        ];
        let mut templates = ProfileTemplates::default();
        for (text, expected) in cases {
            assert_eq!(templates.data_paths(text), expected, "{text}");
        }
    }

    #[test]
    fn mistakes_are_explained() {
        let cases = [
            (
                "a missing key",
                "{{ .Cluster.labels.ring }}",
                ".Cluster.labels.ring: map has no entry for key \"ring\"",
            ),
            (
                "a function whose result varies",
                "{{ randAlpha 8 }}",
                "its result would change each time, so use it in a chart and not in a profile: \
                 function \"randAlpha\" not defined",
            ),
            (
                "a function that charts lack too",
                "{{ randomName }}",
                "function \"randomName\" not defined",
            ),
        ];

        let mut templates = ProfileTemplates::default();
        for (case, text, expected) in cases {
            let error = templates.render(text, &data()).unwrap_err();
            assert_eq!(error.message(), expected, "{case}");
        }
    }
}
