//! The rows of events and of the audit log.

use serde_json::json;
use towline_console::display::timestamp;
use towline_link::wire::v1;
use towline_model::TOWLINE_API_VERSION;

use super::{Cell, Row};

impl From<v1::Event> for Row {
    fn from(event: v1::Event) -> Self {
        let event_type = if event.warning { "Warning" } else { "Normal" };
        let cells = vec![
            Cell::wide("SEQUENCE", event.sequence),
            Cell::age("AGE", event.time),
            Cell::new("TYPE", event_type),
            Cell::or_none("CLUSTER", &event.cluster),
            Cell::new("REASON", &event.reason),
            Cell::new("COUNT", event.count),
            Cell::new("MESSAGE", &event.message),
        ];
        let json = json!({
            "apiVersion": TOWLINE_API_VERSION,
            "kind": "Event",
            "metadata": {},
            "spec": {
                "cluster": event.cluster,
                "release": event.release,
                "type": event_type,
                "reason": event.reason,
                "message": event.message,
            },
            "status": {
                "time": timestamp(event.time),
                "count": event.count,
                "sequence": event.sequence,
            },
        });
        Self { cells, json }
    }
}

impl From<v1::AuditEntry> for Row {
    fn from(entry: v1::AuditEntry) -> Self {
        let time = timestamp(entry.time).unwrap_or_default();
        let cells = vec![
            Cell::wide("NUMBER", entry.sequence),
            Cell::new("TIME", time),
            Cell::new("OPERATOR", &entry.operator),
            Cell::new("ACTION", &entry.action),
            Cell::new("SUBJECT", &entry.subject),
        ];
        let json = json!({
            "apiVersion": TOWLINE_API_VERSION,
            "kind": "AuditEntry",
            "metadata": {"name": entry.sequence.to_string()},
            "spec": {"operator": entry.operator, "action": entry.action, "subject": entry.subject},
            "status": {"time": time},
        });
        Self { cells, json }
    }
}
