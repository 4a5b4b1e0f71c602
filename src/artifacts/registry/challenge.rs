//! Parses `WWW-Authenticate`, with which a registry says how to log in.

/// A way of logging in that this client knows.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Challenge {
    Basic,
    Bearer(TokenService),
}

/// Where to get a token, and what to ask for.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct TokenService {
    /// The service's URL. It is empty if the registry names none.
    pub realm: String,
    pub service: Option<String>,
    pub scopes: Vec<String>,
}

/// Returns the challenges of the known schemes in these headers. One header may hold several.
pub(super) fn parse<'a>(headers: impl Iterator<Item = &'a str>) -> Vec<Challenge> {
    // An unknown scheme is `None`, so that its parameters are not taken for an earlier one's.
    let mut challenges: Vec<Option<Challenge>> = Vec::new();
    for header in headers {
        let mut rest = header;
        while let Some(word) = take_word(&mut rest) {
            let Some(after_equals) = rest.trim_start().strip_prefix('=') else {
                challenges.push(challenge_of_scheme(word));
                continue;
            };
            rest = after_equals.trim_start();
            let value = take_value(&mut rest);
            if let Some(Some(Challenge::Bearer(service))) = challenges.last_mut() {
                service.set(word, value);
            }
        }
    }
    challenges.into_iter().flatten().collect()
}

fn challenge_of_scheme(scheme: &str) -> Option<Challenge> {
    match scheme.to_ascii_lowercase().as_str() {
        "basic" => Some(Challenge::Basic),
        "bearer" => Some(Challenge::Bearer(TokenService::default())),
        _ => None,
    }
}

impl TokenService {
    fn set(&mut self, parameter: &str, value: String) {
        match parameter.to_ascii_lowercase().as_str() {
            "realm" => self.realm = value,
            "service" => self.service = Some(value),
            "scope" => self
                .scopes
                .extend(value.split_whitespace().map(str::to_owned)),
            _ => {}
        }
    }
}

/// Removes the next scheme or parameter name from `rest`. Returns `None` at its end.
fn take_word<'a>(rest: &mut &'a str) -> Option<&'a str> {
    const SEPARATORS: [char; 4] = [' ', '\t', ',', '='];

    let text = rest.trim_start_matches(SEPARATORS);
    let (word, after) = text.split_at(text.find(SEPARATORS).unwrap_or(text.len()));
    *rest = after;
    (!word.is_empty()).then_some(word)
}

/// Removes a parameter's value from `rest`. Between quotes it may hold commas and escapes.
fn take_value(rest: &mut &str) -> String {
    let Some(quoted) = rest.strip_prefix('"') else {
        let (value, after) = rest.split_at(rest.find([',', ' ']).unwrap_or(rest.len()));
        *rest = after;
        return value.to_owned();
    };

    let mut value = String::new();
    let mut characters = quoted.chars();
    while let Some(character) = characters.next() {
        match character {
            '"' => break,
            '\\' => value.extend(characters.next()),
            _ => value.push(character),
        }
    }
    *rest = characters.as_str();
    value
}

#[cfg(test)]
mod tests {
    use super::Challenge::Basic;
    use super::*;

    fn bearer(realm: &str, service: Option<&str>, scopes: &[&str]) -> Challenge {
        Challenge::Bearer(TokenService {
            realm: realm.to_owned(),
            service: service.map(str::to_owned),
            scopes: scopes.iter().copied().map(str::to_owned).collect(),
        })
    }

    #[test]
    fn challenges_are_read_however_they_are_written() {
        let cases: [(&[&str], Vec<Challenge>); 7] = [
            (
                &[r#"Bearer realm="https://a/t?b=c",service="s",scope="r:a:pull,push r:b:pull""#],
                vec![bearer(
                    "https://a/t?b=c",
                    Some("s"),
                    &["r:a:pull,push", "r:b:pull"],
                )],
            ),
            (
                &[r#"Basic realm="a, Bearer \"b\"", BEARER Realm = "t" , service=s"#],
                vec![Basic, bearer("t", Some("s"), &[])],
            ),
            (
                &["Negotiate YWJj==", "basic", "bearer realm=https://a/t?b=c"],
                vec![Basic, bearer("https://a/t?b=c", None, &[])],
            ),
            (
                &[r#"Bearer realm="t", Digest realm="other", nonce="n""#],
                vec![bearer("t", None, &[])],
            ),
            (&[r#"Bearer realm="cut"#], vec![bearer("cut", None, &[])]),
            (&["Bearer"], vec![bearer("", None, &[])]),
            (&["", "=,\"", "NTLM"], vec![]),
        ];
        for (headers, expected) in cases {
            assert_eq!(parse(headers.iter().copied()), expected, "{headers:?}");
        }
    }
}
