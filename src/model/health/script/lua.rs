//! A Lua script as Argo CD runs it: the object is the global `obj`, and it returns a table with `status` and `message`.

use base64::prelude::{BASE64_STANDARD, Engine};
use mlua::chunk::ChunkMode;
use mlua::{Function, Lua, LuaOptions, StdLib, Table, Value as LuaValue};
use serde_json::Value;

use super::{CompileError, HealthVerdict, verdict};

const MAX_HEAP_BYTES: usize = 64 << 20;

/// Takes away what reaches outside the process, and adds what scripts expect of Lua 5.1.
const PRELUDE: &str = r#"
    os = {time = os.time, date = os.date, difftime = os.difftime}
    dofile, loadfile, load, loadstring, string.dump = nil
    print = function() end
    local modules = {os = os, string = string, table = table, math = math}
    require = function(name) return modules[name] or error("there is no module " .. tostring(name), 2) end
    unpack, math.mod, string.gfind = table.unpack, math.fmod, string.gmatch
    table.getn = function(list) return #list end
"#;

fn compile(lua: &Lua, text: &str) -> mlua::Result<Function> {
    lua.load(text)
        .set_name("=line")
        .set_mode(ChunkMode::Text)
        .into_function()
}

/// Such as `line:3: attempt to index a nil value`.
fn explain(error: &mlua::Error) -> String {
    match error {
        mlua::Error::MemoryError(_) => format!(
            "it needs more memory than the limit of {} MiB",
            MAX_HEAP_BYTES >> 20
        ),
        mlua::Error::SyntaxError { message, .. } | mlua::Error::RuntimeError(message) => message
            .split("\nstack traceback")
            .next()
            .unwrap_or_default()
            .to_owned(),
        other => other.to_string(),
    }
}

pub fn check(text: &str) -> Result<(), CompileError> {
    let compiled = Lua::new_with(StdLib::NONE, LuaOptions::new())
        .and_then(|lua| compile(&lua, text).map(drop));
    compiled.map_err(|error| {
        let message = explain(&error);
        let located = message
            .strip_prefix("line:")
            .and_then(|rest| rest.split_once(": "));
        let (line, problem) = located.unwrap_or(("1", &message));
        CompileError {
            line: line.parse().unwrap_or(1),
            problem: problem.to_owned(),
        }
    })
}

/// Each run has an interpreter of its own, so that no object's verdict depends on the one before.
fn interpreter() -> mlua::Result<Lua> {
    let lua = Lua::new_with(
        StdLib::TABLE | StdLib::STRING | StdLib::MATH | StdLib::OS,
        LuaOptions::new(),
    )?;
    lua.set_memory_limit(MAX_HEAP_BYTES)?;
    lua.load(PRELUDE).exec()?;
    Ok(lua)
}

/// As Sveltos runs it. A list of objects is the global `resources`, and one object `obj`.
pub fn evaluate(text: &str, answer: &str, subject: &Value) -> Result<HealthVerdict, String> {
    let call = || {
        let lua = interpreter()?;
        add_helpers(&lua)?;
        let argument = convert(&lua, subject)?;
        lua.globals().set(
            if subject.is_array() {
                "resources"
            } else {
                "obj"
            },
            &argument,
        )?;
        compile(&lua, text)?.call::<()>(())?;
        let Some(function) = lua.globals().get::<Option<Function>>("evaluate")? else {
            return Ok(None);
        };
        let LuaValue::Table(result) = function.call(argument)? else {
            return Ok(None);
        };
        mlua::Result::Ok(Some(super::yes_or_no(
            result.get::<LuaValue>(answer)? == LuaValue::Boolean(true),
            field(&result, "message")?,
        )))
    };
    call()
        .map_err(|error| explain(&error))?
        .ok_or_else(|| "it needs a function `evaluate` that returns a table".to_owned())
}

fn add_helpers(lua: &Lua) -> mlua::Result<()> {
    const HELPERS: &str = r#"
        local json, others = ..., require
        require = function(name) return name == "json" and json or others(name) end
        local function from(map) return function(object, key) return ((object.metadata or {})[map] or {})[key] end end
        getLabel, getAnnotation = from("labels"), from("annotations")
    "#;
    let encode = |_: &Lua, text: mlua::BString| Ok(BASE64_STANDARD.encode(text));
    let decode = |lua: &Lua, text: String| {
        lua.create_string(BASE64_STANDARD.decode(text).map_err(mlua::Error::runtime)?)
    };
    let read = |lua: &Lua, text: String| {
        convert(
            lua,
            &serde_json::from_str(&text).map_err(mlua::Error::runtime)?,
        )
    };
    let write =
        |_: &Lua, value: LuaValue| serde_json::to_string(&value).map_err(mlua::Error::runtime);
    lua.globals()
        .set("base64Encode", lua.create_function(encode)?)?;
    lua.globals()
        .set("base64Decode", lua.create_function(decode)?)?;
    let json = lua.create_table_from([
        ("decode", lua.create_function(read)?),
        ("encode", lua.create_function(write)?),
    ])?;
    lua.load(HELPERS).call(json)
}

pub fn run(text: &str, object: &Value) -> Result<HealthVerdict, String> {
    let evaluate = || {
        let lua = interpreter()?;
        lua.globals().set("obj", convert(&lua, object)?)?;
        let LuaValue::Table(result) = compile(&lua, text)?.call(())? else {
            return Ok(None);
        };
        mlua::Result::Ok(Some((
            field(&result, "status")?,
            field(&result, "message")?,
        )))
    };
    let (status, message) = evaluate()
        .map_err(|error| explain(&error))?
        .ok_or("it did not return a table")?;
    verdict(&status, message)
}

fn field(table: &Table, name: &str) -> mlua::Result<String> {
    Ok(table
        .get::<Option<mlua::BString>>(name)?
        .unwrap_or_default()
        .to_string())
}

fn convert(lua: &Lua, value: &Value) -> mlua::Result<LuaValue> {
    Ok(match value {
        Value::Null => LuaValue::Nil,
        Value::Bool(truth) => LuaValue::Boolean(*truth),
        Value::Number(number) => LuaValue::Number(number.as_f64().unwrap_or_default()),
        Value::String(text) => LuaValue::String(lua.create_string(text)?),
        Value::Array(items) => {
            // With room for all, so that `pairs` meets them in order.
            let list = lua.create_table_with_capacity(items.len(), 0)?;
            items
                .iter()
                .filter(|item| !item.is_null())
                .try_for_each(|item| list.raw_push(convert(lua, item)?))?;
            LuaValue::Table(list)
        }
        Value::Object(entries) => {
            let map = lua.create_table_with_capacity(0, entries.len())?;
            entries
                .iter()
                .try_for_each(|(key, value)| map.raw_set(key.as_str(), convert(lua, value)?))?;
            LuaValue::Table(map)
        }
    })
}
