//! Chooses the headers of a request that comes through a tunnel. Only the agent says who is
//! calling.

use http::header::{
    CONNECTION, HeaderMap, HeaderValue, InvalidHeaderValue, SEC_WEBSOCKET_PROTOCOL, UPGRADE,
};
use towline_model::{OperatorName, OperatorRole};

/// No other header is passed on, so none can say who is calling, or make a proxy drop one that
/// does.
const ALLOWED_HEADERS: [&str; 13] = [
    "accept",
    "accept-encoding",
    "content-type",
    "if-none-match",
    "kubectl-command",
    "kubectl-session",
    "range",
    "sec-websocket-extensions",
    "sec-websocket-key",
    "sec-websocket-version",
    "upgrade",
    "user-agent",
    "x-stream-protocol-version",
];
/// A browser sends its token for a WebSocket as a subprotocol with this prefix.
const BEARER_PROTOCOL_PREFIX: &str = "base64url.bearer.authorization.k8s.io.";

/// Returns the headers for the API server: the harmless ones of `received`, and those that
/// impersonate the operator.
pub fn forwarded_headers(
    received: &HeaderMap,
    operator: &OperatorName,
    role: OperatorRole,
) -> Result<HeaderMap, InvalidHeaderValue> {
    let mut headers = HeaderMap::new();
    for (name, value) in received {
        if ALLOWED_HEADERS.contains(&name.as_str()) {
            headers.append(name.clone(), value.clone());
        }
    }

    let protocols = protocols_without_tokens(received);
    if !protocols.is_empty() {
        headers.insert(SEC_WEBSOCKET_PROTOCOL, protocols.join(", ").parse()?);
    }
    if headers.contains_key(UPGRADE) {
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    }

    headers.insert("impersonate-user", format!("towline:{operator}").parse()?);
    headers.insert("impersonate-group", format!("towline:{role}s").parse()?);
    Ok(headers)
}

fn protocols_without_tokens(received: &HeaderMap) -> Vec<&str> {
    received
        .get_all(SEC_WEBSOCKET_PROTOCOL)
        .iter()
        .flat_map(|list| list.to_str().unwrap_or_default().split(','))
        .map(str::trim)
        .filter(|protocol| !protocol.starts_with(BEARER_PROTOCOL_PREFIX))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_caller_cannot_say_who_it_is() {
        let mut received = HeaderMap::new();
        for (name, value) in [
            ("authorization", "Bearer stolen"),
            ("impersonate-user", "root"),
            ("impersonate-group", "system:masters"),
            ("impersonate-extra-scopes", "all"),
            ("x-remote-user", "root"),
            ("connection", "upgrade, impersonate-user"),
            ("upgrade", "websocket"),
            (
                "sec-websocket-protocol",
                "v5.channel.k8s.io, base64url.bearer.authorization.k8s.io.c3RvbGVu",
            ),
        ] {
            received.append(name, HeaderValue::from_static(value));
        }

        let operator = "vera".parse().unwrap();
        let forwarded = forwarded_headers(&received, &operator, OperatorRole::Viewer).unwrap();

        let lines: Vec<_> = forwarded
            .iter()
            .map(|(name, value)| format!("{name}: {}", value.to_str().unwrap()))
            .collect();
        assert_eq!(
            lines,
            [
                "upgrade: websocket",
                "sec-websocket-protocol: v5.channel.k8s.io",
                "connection: Upgrade",
                "impersonate-user: towline:vera",
                "impersonate-group: towline:viewers"
            ]
        );
    }
}
