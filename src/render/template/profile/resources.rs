//! Sveltos's functions for reading and editing the objects that a profile refers to.
//!
//! Each takes an object's identifier from `templateResourceRefs`, except for the `chain` functions,
//! which take and return the object itself. A field is named by a dotted path, such as
//! `spec.replicas`.

use std::cell::RefCell;
use std::rc::Rc;

use crate::template::{ANY_MAP, Error, ExtraFunction, Map, Param, Result, Value, to_yaml};

/// The objects by their identifiers. The functions hold this, and each render replaces its content.
pub type SharedResources = Rc<RefCell<Map>>;

/// What a function does, given the object and the arguments that follow it.
type Operation = fn(Value, &[Value]) -> Result<Value>;

/// Makes the functions, which look for their objects in `resources`.
pub fn functions(resources: &SharedResources) -> Vec<ExtraFunction> {
    use Param::{Any, Text};
    vec![
        get_resource(resources),
        by_identifier(resources, "copy", &[Text], copy_as_yaml),
        by_identifier(resources, "getField", &[Text, Text], get_field),
        by_identifier(resources, "setField", &[Text, Text, Any], edit_as_yaml),
        by_identifier(resources, "removeField", &[Text, Text], edit_as_yaml),
        chained("chainSetField", &[Param::Map, Text, Any]),
        chained("chainRemoveField", &[Param::Map, Text]),
    ]
}

fn find(resources: &SharedResources, identifier: &Value) -> Option<Value> {
    resources.borrow().get(identifier.as_text()?)
}

/// Makes `getResource`, which gives a nil map for an unknown identifier.
fn get_resource(resources: &SharedResources) -> ExtraFunction {
    let resources = resources.clone();
    ExtraFunction {
        name: "getResource",
        params: &[Param::Text],
        call: Box::new(move |arguments| {
            let object = find(&resources, &arguments[0]);
            Ok(object.unwrap_or_else(|| Map::nil(&ANY_MAP).into()))
        }),
    }
}

/// Makes a function whose first argument is an identifier. It gives `""` for an unknown one.
fn by_identifier(
    resources: &SharedResources,
    name: &'static str,
    params: &'static [Param],
    operation: Operation,
) -> ExtraFunction {
    let resources = resources.clone();
    ExtraFunction {
        name,
        params,
        call: Box::new(move |arguments| match find(&resources, &arguments[0]) {
            Some(object) => operation(object, &arguments[1..]),
            None => Ok("".into()),
        }),
    }
}

/// Makes a function that edits the object which is its first argument, and returns that object.
fn chained(name: &'static str, params: &'static [Param]) -> ExtraFunction {
    ExtraFunction {
        name,
        params,
        call: Box::new(|arguments| edit(arguments[0].clone(), &arguments[1..])),
    }
}

fn copy_as_yaml(object: Value, _arguments: &[Value]) -> Result<Value> {
    Ok(to_yaml(&object)?.into())
}

/// Returns the field at the path in `arguments`, or `""` if there is none.
fn get_field(object: Value, arguments: &[Value]) -> Result<Value> {
    let field = path_argument(arguments)
        .split('.')
        .try_fold(object, |parent, key| parent.as_map()?.get(key));
    Ok(field.unwrap_or_else(|| "".into()))
}

fn edit_as_yaml(object: Value, arguments: &[Value]) -> Result<Value> {
    Ok(to_yaml(&edit(object, arguments)?)?.into())
}

/// Changes `object` in place and returns it. The arguments are a path and the field's new value. If
/// there is no value, the field is removed.
fn edit(object: Value, arguments: &[Value]) -> Result<Value> {
    let path = path_argument(arguments);
    match arguments.get(1) {
        Some(value) => set_field(&object, &path, value)?,
        None => remove_field(&object, &path),
    }
    Ok(object)
}

fn path_argument(arguments: &[Value]) -> String {
    let path = arguments[0].as_text();
    path.map(ToString::to_string).unwrap_or_default()
}

/// Sets a field, and creates the maps on the way to it that are missing.
fn set_field(object: &Value, path: &str, value: &Value) -> Result<()> {
    let not_a_map = || {
        Error::new(format!(
            "cannot set {path}, since what holds it is not a map"
        ))
    };
    let mut keys = path.split('.');
    let field_name = keys.next_back().unwrap_or_default();

    let root = object.as_map().filter(|map| !map.is_nil());
    let mut parent = root.cloned().ok_or_else(not_a_map)?;
    for key in keys {
        if !parent.contains(key) {
            parent.insert(key, Map::default());
        }
        parent = child_map(&parent, key).ok_or_else(not_a_map)?;
    }
    parent.insert(field_name, value);
    Ok(())
}

/// Removes a field, if it exists.
fn remove_field(object: &Value, path: &str) {
    let mut keys = path.split('.');
    let field_name = keys.next_back().unwrap_or_default();

    let Some(root) = object.as_map().filter(|map| !map.is_nil()) else {
        return;
    };
    if let Some(parent) = keys.try_fold(root.clone(), |map, key| child_map(&map, key)) {
        parent.remove(field_name);
    }
}

fn child_map(parent: &Map, key: &str) -> Option<Map> {
    parent.get(key)?.as_map().cloned()
}
