//! The templates in a profile, as Sveltos has them: an absent key is an error, and functions reach the profile's
//! `templateResourceRefs`.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use serde_json::Value as Json;

use super::{Definitions, Error, Extra, Map, Param, Result, Templates, Value, to_yaml};

const NAME: &str = "template";

/// A cluster is planned again at every change to the fleet, and each time these would upgrade its releases.
const UNSTEADY: [&str; 21] = [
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

/// Each text is parsed once, however many clusters it is rendered for.
pub struct ProfileTemplates {
    templates: Templates,
    parsed: HashMap<String, Definitions>,
    /// By identifier, for the rendering that is under way.
    resources: Rc<RefCell<Map>>,
}

impl Default for ProfileTemplates {
    fn default() -> Self {
        let resources = Rc::default();
        let mut templates = Templates {
            is_strict: true,
            ..Templates::new(functions(&resources))
        };
        UNSTEADY
            .iter()
            .for_each(|name| _ = templates.callees.remove(name.as_bytes()));
        Self {
            templates,
            parsed: HashMap::new(),
            resources,
        }
    }
}

impl ProfileTemplates {
    pub fn parse(&mut self, text: &str) -> Result<()> {
        if self.parsed.contains_key(text) {
            return Ok(());
        }
        self.templates.definitions.clear();
        self.templates.add(NAME, text.into()).map_err(|error| {
            match UNSTEADY
                .iter()
                .find(|name| error.undefined_function() == Some(**name))
            {
                Some(_) => error.prefixed(
                    "its result would change each time, so use it in a chart and not in a profile",
                ),
                None => error,
            }
        })?;
        self.parsed.insert(
            text.to_owned(),
            std::mem::take(&mut self.templates.definitions),
        );
        Ok(())
    }

    /// The functions find their objects under `MgmtResources` in `data`. What a template changes, no other sees.
    pub fn render(&mut self, text: &str, data: &Json) -> Result<String> {
        self.parse(text)?;
        self.templates.definitions.clone_from(&self.parsed[text]);
        let data = Value::from_json(data, true);
        let resources = data
            .as_map()
            .and_then(|data| data.get("MgmtResources")?.as_map().cloned());
        self.resources.replace(resources.unwrap_or_default());
        String::from_utf8(self.templates.render(NAME, data)?)
            .map_err(|_| Error::new("it gave text that is not UTF-8"))
    }
}

fn functions(resources: &Rc<RefCell<Map>>) -> Vec<Extra> {
    use Param::{Any, Text};
    let on_resource = |name, params, action: fn(Value, &[Value]) -> Result<Value>| {
        let resources = resources.clone();
        let call = move |arguments: &[Value]| match arguments[0]
            .as_text()
            .and_then(|id| resources.borrow().get(id))
        {
            Some(object) => action(object, &arguments[1..]),
            None if name == "getResource" => Ok(Map::nil(&super::ANY_MAP).into()),
            None => Ok("".into()),
        };
        Extra {
            name,
            params,
            call: Box::new(call),
        }
    };
    let chained = |name, params| Extra {
        name,
        params,
        call: Box::new(|arguments| edit(arguments[0].clone(), &arguments[1..])),
    };
    let edited = |object, rest: &[Value]| Ok(to_yaml(&edit(object, rest)?)?.into());
    vec![
        on_resource("getResource", &[Text], |object, _| Ok(object)),
        on_resource("copy", &[Text], |object, _| Ok(to_yaml(&object)?.into())),
        on_resource("getField", &[Text, Text], |object, rest| {
            Ok(path(&rest[0])
                .split('.')
                .try_fold(object, |found, key| found.as_map()?.get(key))
                .unwrap_or("".into()))
        }),
        on_resource("setField", &[Text, Text, Any], edited),
        on_resource("removeField", &[Text, Text], edited),
        chained("chainSetField", &[Param::Map, Text, Any]),
        chained("chainRemoveField", &[Param::Map, Text]),
    ]
}

fn path(value: &Value) -> String {
    value.as_text().map(ToString::to_string).unwrap_or_default()
}

/// `arguments` are a dotted path and its new value. With no value, the field is removed.
fn edit(object: Value, arguments: &[Value]) -> Result<Value> {
    let path = path(&arguments[0]);
    let new = arguments.get(1);
    let mut keys = path.split('.');
    let last = keys.next_back().unwrap_or_default();
    let mut map = object.as_map().filter(|map| !map.is_nil()).cloned();
    for key in keys {
        map = map.and_then(|map| {
            if new.is_some() && !map.contains(key) {
                map.insert(key, Map::default());
            }
            map.get(key)?.as_map().cloned()
        });
    }
    match (map, new) {
        (Some(map), Some(new)) => map.insert(last, new),
        (Some(map), None) => _ = map.remove(last),
        (None, Some(_)) => {
            return Err(Error::new(format!(
                "cannot set {path}, since what holds it is not a map"
            )));
        }
        (None, None) => {}
    }
    Ok(object)
}

#[test]
fn profile_templates_are_strict_steady_and_apart() {
    let data = serde_json::json!({"Cluster": {"labels": {"env": "fv"}}, "MgmtResources": {"App": {"spec": {"replicas": 1, "paused": true}}}});
    let mut templates = ProfileTemplates::default();
    for (text, expected) in [
        (
            "{{ .Cluster.labels.env }} {{ index .Cluster.labels `ring` | default 0 }}",
            Ok("fv 0"),
        ),
        (
            "{{ .Cluster.labels.ring }}",
            Err("map has no entry for key \"ring\""),
        ),
        (
            "{{ setField `App` `spec.replicas` (int64 5) }}",
            Ok("spec:\n  paused: true\n  replicas: 5"),
        ),
        (
            "{{ getField `App` `spec.replicas` }}{{ getField `App` `a.b` }}{{ copy `None` }}",
            Ok("1"),
        ),
        (
            "{{ chainRemoveField (chainSetField (getResource `App`) `a.b` 2) `spec` | toJson }}",
            Ok(r#"{"a":{"b":2}}"#),
        ),
        (
            "{{ if getResource `None` }}found{{ end }}{{ define `x` }}y{{ end }}",
            Ok(""),
        ),
        ("{{ template `x` }}", Err("not defined")),
        ("{{ randAlpha 8 }}", Err("would change each time")),
    ] {
        match (templates.render(text, &data), expected) {
            (Err(error), Err(words)) => {
                assert!(error.to_string().contains(words), "{text}: {error}")
            }
            (result, _) => assert_eq!(result.as_deref().ok(), Some(expected.unwrap()), "{text}"),
        }
    }
}
