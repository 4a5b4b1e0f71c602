//! Compiles and runs Lua scripts, in Argo CD's style for HealthRules and in Sveltos's style for
//! checks and Classifiers.

use base64::prelude::{BASE64_STANDARD, Engine};
use mlua::chunk::ChunkMode;
use mlua::{BString, Function, Lua, LuaOptions, StdLib, Table, Value as LuaValue};
use serde_json::Value;

use super::error::{CompileError, ScriptError};
use super::program::verdict_from_status;
use crate::Health;
use crate::health::verdict::HealthVerdict;

const MAX_HEAP_BYTES: usize = 64 << 20;

/// Runs before every script. It takes away what reaches outside the process, and adds the functions
/// of Lua 5.1 that scripts expect.
const SANDBOX_PRELUDE: &str = r#"
    os = {time = os.time, date = os.date, difftime = os.difftime}
    dofile, loadfile, load, loadstring, string.dump = nil
    print = function() end
    local modules = {os = os, string = string, table = table, math = math}
    require = function(name)
        return modules[name] or error("there is no module " .. tostring(name), 2)
    end
    unpack, math.mod, string.gfind = table.unpack, math.fmod, string.gmatch
    table.getn = function(list) return #list end
"#;

/// Runs before a script in Sveltos's style. It is called with the `json` module as its argument.
const SVELTOS_PRELUDE: &str = r#"
        local json, others = ..., require
        require = function(name) return name == "json" and json or others(name) end
        local function from(map)
            return function(object, key) return ((object.metadata or {})[map] or {})[key] end
        end
        getLabel, getAnnotation = from("labels"), from("annotations")
    "#;

impl From<mlua::Error> for ScriptError {
    fn from(error: mlua::Error) -> Self {
        match error {
            mlua::Error::MemoryError(_) => Self::OutOfMemory {
                limit_bytes: MAX_HEAP_BYTES as u64,
            },
            mlua::Error::SyntaxError { message, .. } | mlua::Error::RuntimeError(message) => {
                let summary = message
                    .split("\nstack traceback")
                    .next()
                    .unwrap_or_default();
                Self::Interpreter(summary.to_owned())
            }
            other => Self::Interpreter(other.to_string()),
        }
    }
}

/// Compiles a script without running it.
pub fn check_syntax(source: &str) -> Result<(), CompileError> {
    let compiled = Lua::new_with(StdLib::NONE, LuaOptions::new())
        .and_then(|lua| compile(&lua, source).map(drop));
    let Err(error) = compiled else {
        return Ok(());
    };

    // Lua gives the line only as part of its message.
    let message = ScriptError::from(error).to_string();
    let located = message
        .strip_prefix("line:")
        .and_then(|rest| rest.split_once(": "));
    Err(match located {
        Some((line, problem)) => CompileError {
            line: line.parse().unwrap_or(1),
            problem: problem.to_owned(),
        },
        None => CompileError::whole_script(message),
    })
}

/// Runs a script as Argo CD does. The object is the global `obj`, and the script returns a table
/// with `status` and `message`.
pub fn run_health_rule(source: &str, object: &Value) -> Result<HealthVerdict, ScriptError> {
    let lua = new_sandbox()?;
    lua.globals().set("obj", json_to_lua(&lua, object)?)?;

    let LuaValue::Table(result) = compile(&lua, source)?.call(())? else {
        return Err(ScriptError::NoTable);
    };
    let status = string_field(&result, "status")?;
    let message = string_field(&result, "message")?;
    verdict_from_status(&status, message)
}

/// Runs a script as Sveltos does, by calling its function `evaluate`. That returns a table, in
/// which the boolean under `answer_key` decides.
///
/// `input` is the function's argument. It is also the global `resources` if it is a list of
/// objects, and the global `obj` if it is one object.
pub fn run_evaluate(
    source: &str,
    answer_key: &str,
    input: &Value,
) -> Result<HealthVerdict, ScriptError> {
    let lua = new_sandbox()?;
    add_sveltos_helpers(&lua)?;
    let argument = json_to_lua(&lua, input)?;
    let global = if input.is_array() { "resources" } else { "obj" };
    lua.globals().set(global, &argument)?;

    compile(&lua, source)?.call::<()>(())?;
    let Some(evaluate) = lua.globals().get::<Option<Function>>("evaluate")? else {
        return Err(ScriptError::NoEvaluateFunction);
    };
    let LuaValue::Table(result) = evaluate.call(argument)? else {
        return Err(ScriptError::NoEvaluateFunction);
    };

    let is_yes = result.get::<LuaValue>(answer_key)? == LuaValue::Boolean(true);
    let health = if is_yes {
        Health::Healthy
    } else {
        Health::Progressing
    };
    Ok(HealthVerdict::new(
        health,
        string_field(&result, "message")?,
    ))
}

/// The chunk is named so that Lua's messages read like `line:3: attempt to index a nil value`.
fn compile(lua: &Lua, source: &str) -> mlua::Result<Function> {
    lua.load(source)
        .set_name("=line")
        .set_mode(ChunkMode::Text)
        .into_function()
}

/// Each run has an interpreter of its own, so that no object's verdict depends on the one before.
fn new_sandbox() -> mlua::Result<Lua> {
    let libraries = StdLib::TABLE | StdLib::STRING | StdLib::MATH | StdLib::OS;
    let lua = Lua::new_with(libraries, LuaOptions::new())?;
    lua.set_memory_limit(MAX_HEAP_BYTES)?;
    lua.load(SANDBOX_PRELUDE).exec()?;
    Ok(lua)
}

/// Adds the functions that Sveltos gives its scripts.
fn add_sveltos_helpers(lua: &Lua) -> mlua::Result<()> {
    let globals = lua.globals();
    globals.set("base64Encode", lua.create_function(base64_encode)?)?;
    globals.set("base64Decode", lua.create_function(base64_decode)?)?;

    let json_module = lua.create_table_from([
        ("decode", lua.create_function(json_decode)?),
        ("encode", lua.create_function(json_encode)?),
    ])?;
    lua.load(SVELTOS_PRELUDE).call(json_module)
}

fn base64_encode(_: &Lua, bytes: BString) -> mlua::Result<String> {
    Ok(BASE64_STANDARD.encode(bytes))
}

fn base64_decode(_: &Lua, text: String) -> mlua::Result<BString> {
    let bytes = BASE64_STANDARD.decode(text).map_err(mlua::Error::runtime)?;
    Ok(bytes.into())
}

fn json_decode(lua: &Lua, text: String) -> mlua::Result<LuaValue> {
    let value = serde_json::from_str(&text).map_err(mlua::Error::runtime)?;
    json_to_lua(lua, &value)
}

fn json_encode(_: &Lua, value: LuaValue) -> mlua::Result<String> {
    serde_json::to_string(&value).map_err(mlua::Error::runtime)
}

/// Reads a string from a table. It is empty if the field is nil.
fn string_field(table: &Table, name: &str) -> mlua::Result<String> {
    let bytes: Option<BString> = table.get(name)?;
    Ok(bytes.unwrap_or_default().to_string())
}

fn json_to_lua(lua: &Lua, value: &Value) -> mlua::Result<LuaValue> {
    Ok(match value {
        Value::Null => LuaValue::Nil,
        Value::Bool(boolean) => LuaValue::Boolean(*boolean),
        Value::Number(number) => LuaValue::Number(number.as_f64().unwrap_or_default()),
        Value::String(text) => LuaValue::String(lua.create_string(text)?),
        Value::Array(items) => {
            // With room for every item, all go in the table's array part, which `pairs` visits in
            // order.
            let list = lua.create_table_with_capacity(items.len(), 0)?;
            for item in items.iter().filter(|item| !item.is_null()) {
                list.raw_push(json_to_lua(lua, item)?)?;
            }
            LuaValue::Table(list)
        }
        Value::Object(entries) => {
            let map = lua.create_table_with_capacity(0, entries.len())?;
            for (key, value) in entries {
                map.raw_set(key.as_str(), json_to_lua(lua, value)?)?;
            }
            LuaValue::Table(map)
        }
    })
}
