//! Headless Chromium, by WebDriver. It can resolve no name, so it reaches nothing but loopback.

use std::path::Path;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{Daemon, block_on, eventually};

pub struct Browser {
    session: String,
    _driver: Daemon,
}

fn send(method: &str, url: &str, body: &Value) -> reqwest::Result<Value> {
    block_on(async {
        let request = reqwest::Client::builder()
            .no_proxy()
            .build()?
            .request(method.parse().unwrap(), url);
        let request = if body.is_null() {
            request
        } else {
            request.body(body.to_string())
        };
        Ok(serde_json::from_slice::<Value>(&request.send().await?.bytes().await?).unwrap()["value"].take())
    })
}

impl Browser {
    pub const TAB: &str = "\u{e004}";
    pub const ENTER: &str = "\u{e007}";
    pub const RIGHT: &str = "\u{e014}";

    pub fn start() -> Self {
        const STARTED: &str = "started successfully on port ";
        let driver = Daemon::start(Command::new("chromedriver").arg("--port=0"));
        let port = || {
            Some(
                driver
                    .log()
                    .split_once(STARTED)?
                    .1
                    .split_once('.')?
                    .0
                    .to_owned(),
            )
        };
        let base = format!(
            "http://127.0.0.1:{}/session",
            eventually(port, Option::is_some).unwrap()
        );
        let mut flags = vec![
            "--headless",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--disable-background-networking",
            "--disable-component-update",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            "--remote-debugging-pipe",
            "--hide-scrollbars",
            "--window-size=1280,1000",
        ];
        flags.extend(
            rustix::process::geteuid()
                .is_root()
                .then_some("--no-sandbox"),
        );
        let wanted =
            json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "ALL"}});
        let made = send(
            "POST",
            &base,
            &json!({"capabilities": {"alwaysMatch": wanted}}),
        )
        .unwrap();
        Self {
            session: format!(
                "{base}/{}",
                made["sessionId"]
                    .as_str()
                    .unwrap_or_else(|| panic!("{made}"))
            ),
            _driver: driver,
        }
    }

    #[track_caller]
    fn call(&self, method: &str, path: &str, body: &Value) -> Value {
        let answer = send(method, &format!("{}/{path}", self.session), body).unwrap();
        assert!(answer["error"].is_null(), "{answer}");
        answer
    }

    pub fn open(&self, url: &str) {
        self.call("POST", "url", &json!({"url": url}));
    }

    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.call(
            "POST",
            "execute/sync",
            &json!({"script": format!("return {expression}"), "args": []}),
        )
    }

    /// Waits until the page shows `words`, however they are spaced.
    #[track_caller]
    pub fn await_text(&self, words: &str) {
        let script =
            json!({"script": "return document.body.innerText.replace(/\\s+/g, ' ')", "args": []});
        eventually(
            || send("POST", &format!("{}/execute/sync", self.session), &script).unwrap(),
            |text| text.as_str().is_some_and(|text| text.contains(words)),
        );
    }

    pub fn press(&self, keys: &str) {
        let strokes =
            Vec::from_iter(keys.chars().flat_map(|key| {
                ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key}))
            }));
        self.call(
            "POST",
            "actions",
            &json!({"actions": [{"type": "key", "id": "keyboard", "actions": strokes}]}),
        );
    }

    /// What the page has written to the console since this was last asked.
    pub fn complaints(&self) -> Value {
        self.call("POST", "se/log", &json!({"type": "browser"}))
    }

    pub fn save_screenshot(&self, path: &Path) {
        let height = self.evaluate("document.documentElement.getBoundingClientRect().height");
        let clip = json!({"x": 0, "y": 0, "width": self.evaluate("innerWidth"), "height": height, "scale": 1});
        let command = json!({"cmd": "Page.captureScreenshot", "params": {"captureBeyondViewport": true, "clip": clip}});
        let image = self.call("POST", "goog/cdp/execute", &command);
        std::fs::write(
            path,
            BASE64_STANDARD
                .decode(image["data"].as_str().unwrap())
                .unwrap(),
        )
        .unwrap();
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        _ = send("DELETE", &self.session, &Value::Null);
    }
}
