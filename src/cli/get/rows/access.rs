//! The rows of join tokens and operators.

use serde_json::json;
use towline_console::display::{labels, timestamp};
use towline_link::wire::v1;
use towline_model::TOWLINE_API_VERSION;

use super::{Cell, Row};

impl From<v1::Token> for Row {
    fn from(token: v1::Token) -> Self {
        let approval = if token.needs_approval {
            "manual"
        } else {
            "automatic"
        };
        let cluster = match token.cluster.as_str() {
            "" => "<any>",
            name => name,
        };
        let expires = timestamp(token.expires);

        let cells = vec![
            Cell::new("ID", &token.id),
            Cell::new("STATE", &token.state),
            Cell::new("USED", format!("{}/{}", token.used, token.uses)),
            Cell::new("EXPIRES", expires.unwrap_or_default()),
            Cell::new("CLUSTER", cluster),
            Cell::new("APPROVAL", approval),
            Cell::new("LABELS", labels(&token.labels)),
        ];
        let json = json!({
            "apiVersion": TOWLINE_API_VERSION,
            "kind": "JoinToken",
            "metadata": {"name": token.id},
            "spec": {
                "labels": token.labels,
                "cluster": token.cluster,
                "uses": token.uses,
                "approval": approval,
                "expires": expires,
            },
            "status": {"state": token.state, "used": token.used},
        });
        Self { cells, json }
    }
}

impl From<v1::Operator> for Row {
    fn from(operator: v1::Operator) -> Self {
        let cells = vec![
            Cell::new("NAME", &operator.name),
            Cell::new("ROLE", &operator.role),
            Cell::age("AGE", operator.created),
        ];
        let json = json!({
            "apiVersion": TOWLINE_API_VERSION,
            "kind": "Operator",
            "metadata": {"name": operator.name, "creationTimestamp": timestamp(operator.created)},
            "spec": {"role": operator.role},
            "status": {},
        });
        Self { cells, json }
    }
}
