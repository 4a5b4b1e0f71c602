//! Turns the API server's refusal of a request into facts that code can decide by.
//!
//! Kubernetes has no code or reason for three cases that matter here, so only its message tells
//! them apart. Each has one function in this file, and only `conflict` reads others.

use http::StatusCode;
use kube::core::Status;
use kube::core::response::StatusCause;

/// The phrases with which Kubernetes' validation says that a field cannot change.
const IMMUTABILITY_PHRASES: [&str; 7] = [
    "immutable",
    "may not change",
    "cannot change",
    "may not be changed",
    "updates to statefulset spec",
    "are forbidden",
    "can not be less than",
];

/// The field that the API server blames if the result of a patch cannot be decoded.
pub const PATCH_FIELD: &str = "patch";

/// What the API server said was wrong with a request. `Error`'s methods describe the fields.
#[derive(Debug, Clone)]
pub struct ApiRefusal {
    /// The HTTP status code.
    pub code: u16,
    pub invalid_fields: Vec<String>,
    pub immutable_fields: Vec<String>,
    pub undeclared_fields: Vec<String>,
    pub unreachable_webhook: Option<UnreachableWebhook>,
}

/// An admission webhook that the API server could not call.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct UnreachableWebhook {
    /// The webhook's name within its configuration.
    pub name: String,
    /// The host that was called, such as `service.namespace.svc`, if the API server says.
    pub host: Option<String>,
}

impl ApiRefusal {
    /// Reads the `Status` with which the API server answered.
    pub fn from_status(status: &Status) -> Self {
        let causes: &[StatusCause] = match &status.details {
            Some(details) if status.code == StatusCode::UNPROCESSABLE_ENTITY => &details.causes,
            _ => &[],
        };
        Self {
            code: status.code,
            invalid_fields: causes.iter().map(|cause| cause.field.clone()).collect(),
            immutable_fields: parse_immutable_fields(causes),
            undeclared_fields: parse_undeclared_fields(&status.message),
            unreachable_webhook: parse_unreachable_webhook(&status.message),
        }
    }
}

/// Returns the fields of `causes` if every one of them is about immutability, and otherwise none.
fn parse_immutable_fields(causes: &[StatusCause]) -> Vec<String> {
    let is_about_immutability = |cause: &StatusCause| {
        // The cause of a patch that cannot be decoded quotes the whole object, with any words.
        cause.field != PATCH_FIELD
            && IMMUTABILITY_PHRASES
                .iter()
                .any(|phrase| cause.message.contains(phrase))
    };
    if !causes.iter().all(is_about_immutability) {
        return Vec::new();
    }
    let mut fields: Vec<_> = causes.iter().map(|cause| cause.field.clone()).collect();
    fields.dedup();
    fields
}

/// Returns the paths in lines such as `  .spec.size: field not declared in schema`.
fn parse_undeclared_fields(message: &str) -> Vec<String> {
    let path_in = |line: &str| {
        let line = line.strip_suffix(": field not declared in schema")?;
        let space_before_path = line.find(" .")?;
        Some(line[space_before_path + 1..].to_owned())
    };
    message.lines().filter_map(path_in).collect()
}

/// Reads a message such as `failed calling webhook "NAME": … Post "https://HOST:443/…"`.
fn parse_unreachable_webhook(message: &str) -> Option<UnreachableWebhook> {
    let (_, rest) = message.split_once("failed calling webhook \"")?;
    let (name, rest) = rest.split_once('"')?;
    let host = rest
        .split_once("https://")
        .and_then(|(_, url)| url.split([':', '/']).next());
    Some(UnreachableWebhook {
        name: name.to_owned(),
        host: host.map(str::to_owned),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_count_as_immutable_only_if_nothing_else_is_wrong() {
        let cause = |field: &str, message: &str| StatusCause {
            reason: "FieldValueInvalid".to_owned(),
            message: message.to_owned(),
            field: field.to_owned(),
        };
        let selector = cause("spec.selector", "field is immutable");
        let replicas = cause("spec.replicas", "must be greater than or equal to 0");
        let cases = [
            ("no causes", vec![], vec![]),
            ("immutable", vec![selector.clone()], vec!["spec.selector"]),
            (
                "named twice",
                vec![selector.clone(); 2],
                vec!["spec.selector"],
            ),
            (
                "an object that is quoted",
                vec![cause("patch", r#"{"immutable":false}"#)],
                vec![],
            ),
            ("another fault too", vec![selector, replicas], vec![]),
        ];
        for (case, causes, expected) in cases {
            assert_eq!(parse_immutable_fields(&causes), expected, "{case}");
        }
    }

    #[test]
    fn undeclared_fields_are_found_in_the_message() {
        let message = "failed to create typed patch object (ns/a; apps/v1, Kind=Deployment): \
            errors:\n  .spec.a: field not declared in schema\n  \
            .spec.list[name=\"x\"].b: field not declared in schema\n  \
            .spec.dotted.key.c: field not declared in schema";
        assert_eq!(
            parse_undeclared_fields(message),
            [".spec.a", ".spec.list[name=\"x\"].b", ".spec.dotted.key.c"]
        );
    }

    #[test]
    fn an_unreachable_webhook_is_found_in_the_message() {
        let message = "failed calling webhook \"check.shop\": failed to call webhook: \
            Post \"https://hook.shop.svc:443/validate\": connection refused";
        let expected = UnreachableWebhook {
            name: "check.shop".to_owned(),
            host: Some("hook.shop.svc".to_owned()),
        };
        assert_eq!(parse_unreachable_webhook(message), Some(expected));
        assert_eq!(parse_unreachable_webhook("admission denied"), None);
    }
}
