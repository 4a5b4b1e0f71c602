//! Reads the fields that hold Lua or CEL, and checks that they compile.

use crate::manifest::diagnostics::Severity;
use crate::manifest::field::Field;
use crate::{HealthScript, health};

/// The Lua modules that Sveltos offers its scripts, and towline does not.
const UNSUPPORTED_LUA_MODULES: [&str; 3] = ["strings", "runes", "sprig"];

/// Reads a script. `language` is `HealthScript::Lua` or `HealthScript::Cel`.
pub fn read(field: &Field, language: fn(String) -> HealthScript) -> Option<HealthScript> {
    let script = language(field.text()?.to_owned());
    if let Err(error) = health::check_script(&script) {
        field.record_in_text(Severity::Error, error.line, error.problem);
        return None;
    }
    Some(script)
}

/// Reads the source of a Lua script in Sveltos's style. A `require` of a module that towline lacks
/// is refused here, because the script would otherwise fail only when it runs at a site.
pub fn read_sveltos_lua(field: &Field) -> Option<String> {
    let source = read(field, HealthScript::Lua)?.text().to_owned();
    for (line, number) in source.lines().zip(1..) {
        if let Some(module) = required_module(line)
            && UNSUPPORTED_LUA_MODULES.contains(&module)
        {
            let message = format!("the module {module} is not supported; use Lua's own `string`");
            field.record_in_text(Severity::Error, number, message);
        }
    }
    Some(source)
}

/// Returns the first quoted text that follows `require` on a line.
fn required_module(line: &str) -> Option<&str> {
    let (_, arguments) = line.split_once("require")?;
    arguments.split(['"', '\'']).nth(1)
}
