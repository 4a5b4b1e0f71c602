//! A Lua script as Argo CD runs it: the object is the global `obj`, and it returns a table with `status` and `message`.

use mlua::chunk::ChunkMode;
use mlua::{Function, Lua, LuaOptions, StdLib, Table, Value as LuaValue};
use serde_json::Value;

use super::{Mistake, Verdict, verdict};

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
    lua.load(text).set_name("=line").set_mode(ChunkMode::Text).into_function()
}

/// Such as `line:3: attempt to index a nil value`.
fn explain(error: &mlua::Error) -> String {
    match error {
        mlua::Error::MemoryError(_) => format!("it needs more memory than the limit of {} MiB", MAX_HEAP_BYTES >> 20),
        mlua::Error::SyntaxError { message, .. } | mlua::Error::RuntimeError(message) => {
            message.split("\nstack traceback").next().unwrap_or_default().to_owned()
        }
        other => other.to_string(),
    }
}

pub fn check(text: &str) -> Result<(), Mistake> {
    let compiled = Lua::new_with(StdLib::NONE, LuaOptions::new()).and_then(|lua| compile(&lua, text).map(drop));
    compiled.map_err(|error| {
        let message = explain(&error);
        let located = message.strip_prefix("line:").and_then(|rest| rest.split_once(": "));
        let (line, problem) = located.unwrap_or(("1", &message));
        Mistake { line: line.parse().unwrap_or(1), problem: problem.to_owned() }
    })
}

/// Each run has an interpreter of its own, so that no object's verdict depends on the one before.
pub fn run(text: &str, object: &Value) -> Result<Verdict, String> {
    let evaluate = || {
        let lua = Lua::new_with(StdLib::TABLE | StdLib::STRING | StdLib::MATH | StdLib::OS, LuaOptions::new())?;
        lua.set_memory_limit(MAX_HEAP_BYTES)?;
        lua.load(PRELUDE).exec()?;
        lua.globals().set("obj", convert(&lua, object)?)?;
        let LuaValue::Table(result) = compile(&lua, text)?.call(())? else { return Ok(None) };
        mlua::Result::Ok(Some((field(&result, "status")?, field(&result, "message")?)))
    };
    let (status, message) = evaluate().map_err(|error| explain(&error))?.ok_or("it did not return a table")?;
    verdict(&status, message)
}

fn field(table: &Table, name: &str) -> mlua::Result<String> {
    Ok(table.get::<Option<mlua::BString>>(name)?.unwrap_or_default().to_string())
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
            items.iter().filter(|item| !item.is_null()).try_for_each(|item| list.raw_push(convert(lua, item)?))?;
            LuaValue::Table(list)
        }
        Value::Object(entries) => {
            let map = lua.create_table_with_capacity(0, entries.len())?;
            entries.iter().try_for_each(|(key, value)| map.raw_set(key.as_str(), convert(lua, value)?))?;
            LuaValue::Table(map)
        }
    })
}
