//! Tests of the ways in which registries ask for a login, and in which a Secret holds one.

use std::sync::atomic::{AtomicUsize, Ordering};

use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;

pub fn basic(username_and_password: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(username_and_password))
}

fn has_password(call: &Call) -> bool {
    call.header("authorization") == basic("robot:hunter2")
}

pub fn has_identity_token(call: &Call) -> bool {
    call.method == "POST"
        && call.parameter("grant_type") == "refresh_token"
        && call.parameter("refresh_token") == "hunter2"
}

/// Asks for a token, after two other schemes. A realm and a scope have commas in them.
fn challenge(call: &Call) -> Reply {
    let host = call.header("host");
    let bearer = format!(r#"Bearer realm="http://{host}/token",service="s",scope="other:a:b,c""#);
    let header = format!(r#"Negotiate, Digest realm="a, b", {bearer}"#);
    Reply::error(401, "UNAUTHORIZED").with("www-authenticate", header)
}

/// Starts a front that wants a token for each request, and whose token service gives one to the
/// requests that `admits` accepts. It refuses others with `refusal`, and echoes them.
///
/// A token is its scopes, and must name the repository and the action. It is valid for only
/// `uses_per_token` requests, however long it was promised to last.
pub fn token_front(
    registry: &Registry,
    uses_per_token: usize,
    refusal: u16,
    admits: fn(&Call) -> bool,
) -> Front {
    let registry = registry.address;
    let uses = AtomicUsize::new(0);
    Front::start(move |call| {
        if call.path() == "/token" {
            if !admits(call) || call.parameter("service") != "s" {
                return Reply::new(refusal).with_body(call.body.clone());
            }
            uses.store(0, Ordering::SeqCst);
            let field = if call.method == "GET" {
                "token"
            } else {
                "access_token"
            };
            return Reply::json(&json!({field: call.parameter("scope"), "expires_in": 3600}));
        }

        let is_write = matches!(&*call.method, "POST" | "PUT");
        let is_allowed = call.header("authorization").split(' ').any(|scope| {
            let Some(("repository", rest)) = scope.split_once(':') else {
                return false;
            };
            let (repository, actions) = rest.split_once(':').unwrap();
            call.path().starts_with(&format!("/v2/{repository}/"))
                && (!is_write || actions.contains("push"))
        });
        if is_allowed && uses.fetch_add(1, Ordering::SeqCst) < uses_per_token {
            call.forward(registry)
        } else {
            challenge(call)
        }
    })
}

/// Applies a profile for version `1.x`, with a Docker configuration that has this entry.
fn apply_with_login(hub: &Hub, name: &str, front: &Front, entry: &Value) {
    let config = json!({"auths": {
        format!("{}/elsewhere", front.address): {"username": "other", "password": "other"},
        format!("https://{}/v2/", front.address): entry,
    }});
    let login = secret(name, &json!({".dockerconfigjson": config.to_string()}));
    let access = json!({"credentials": {"name": name}});
    hub.apply(&json!([
        login,
        with_access(oci_profile(name, front.address, "1.x"), &access)
    ]));
}

#[test]
fn each_kind_of_login_gets_a_chart() {
    let hub = hub_with_one_cluster();
    let registry = registry_with_charts(&["1.0.0"]);
    let address = registry.address;
    let password = json!({"username": "robot", "password": "hunter2"});
    let identity = json!({"auth": BASE64_STANDARD.encode("0000:"), "identitytoken": "hunter2"});

    let open_root = Front::start(move |call| {
        if call.path() == "/v2/" || has_password(call) {
            return call.forward(address);
        }
        Reply::new(401).with("www-authenticate", r#"Basic realm="r""#)
    });
    let hidden_repository = Front::start(move |call| match call.path() {
        _ if has_password(call) => call.forward(address),
        "/v2/" => Reply::new(401).with("www-authenticate", "basic"),
        _ => Reply::error(404, "NAME_UNKNOWN"),
    });
    let fixed_token = Front::start(move |call| match call.header("authorization") {
        "Bearer hunter2" => call.forward(address),
        _ => challenge(call),
    });
    let only_get = token_front(&registry, 9, 404, |call| {
        call.header("authorization") == basic("0000:hunter2")
    });
    let only_post = token_front(&registry, 9, 405, |call| {
        call.parameter("grant_type") == "password" && call.parameter("password") == "hunter2"
    });
    let cases = [
        ("open-root", open_root, &password),
        ("hidden-repository", hidden_repository, &password),
        (
            "registry-token",
            fixed_token,
            &json!({"registrytoken": "hunter2"}),
        ),
        (
            "expiring-token",
            token_front(&registry, 1, 401, has_password),
            &password,
        ),
        (
            "identity-token",
            token_front(&registry, 9, 401, has_identity_token),
            &identity,
        ),
        ("only-get", only_get, &identity),
        ("only-post", only_post, &password),
    ];
    for (name, front, entry) in &cases {
        apply_with_login(&hub, name, front, entry);
    }
    for (name, ..) in &cases {
        assert_fetched(&hub, name, "1.0.0");
    }

    // One anonymous token serves a whole fetch.
    let public = token_front(&registry, 9, 401, |call| {
        call.header("authorization").is_empty()
    });
    hub.apply(&oci_profile("public", public.address, "1.0.0"));
    assert_fetched(&hub, "public", "1.0.0");
    assert_eq!(public.calls("GET", "/token").len(), 1);

    // A host that only redirects has its own login, which the registry behind it does not get.
    let target = public.address;
    let alias = Front::start(move |call| {
        Reply::new(307).with("location", format!("http://{target}{}", call.target))
    });
    apply_with_login(&hub, "alias", &alias, &password);
    assert_fetched(&hub, "alias", "1.0.0");

    // A refusal says what to do, and a token service's echo of the login is shown nowhere.
    let strict = token_front(&registry, 9, 401, |_| false);
    let broken = token_front(&registry, 9, 404, |_| false);
    hub.apply(&oci_profile("no-login", strict.address, "1.0.0"));
    apply_with_login(&hub, "refused", &strict, &identity);
    apply_with_login(&hub, "broken", &broken, &password);
    hub.await_failure("no-login", "needs credentials");
    hub.await_failure("refused", "refused the credentials");
    hub.await_failure("broken", "token service answered 404");
    assert_never_shown(&hub, "hunter2");
}
