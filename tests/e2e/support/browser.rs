//! Headless Chromium, driven over WebDriver. It can resolve no name, so it reaches only loopback.

use std::path::Path;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{Daemon, block_on, eventually};

const CHROMIUM_FLAGS: &[&str] = &[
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

/// One browser window, which closes when this is dropped.
pub struct Browser {
    session_url: String,
    _driver: Daemon,
}

impl Browser {
    /// WebDriver's code for the Tab key.
    pub const TAB: &str = "\u{e004}";
    /// WebDriver's code for the Enter key.
    pub const ENTER: &str = "\u{e007}";
    /// WebDriver's code for the right arrow key.
    pub const RIGHT: &str = "\u{e014}";

    /// Starts chromedriver and opens a blank window.
    pub fn start() -> Self {
        let driver = Daemon::start(Command::new("chromedriver").arg("--port=0"));
        let port = eventually(|| port_in_log(&driver.log()), Option::is_some).unwrap();
        let sessions_url = format!("http://127.0.0.1:{port}/session");

        let mut flags = CHROMIUM_FLAGS.to_vec();
        if rustix::process::geteuid().is_root() {
            flags.push("--no-sandbox");
        }
        let request = json!({
            "capabilities": {
                "alwaysMatch": {
                    "goog:chromeOptions": {"args": flags},
                    "goog:loggingPrefs": {"browser": "ALL"},
                },
            },
        });
        let session = send("POST", &sessions_url, &request).unwrap();
        let Some(id) = session["sessionId"].as_str() else {
            panic!("{session}")
        };
        Self {
            session_url: format!("{sessions_url}/{id}"),
            _driver: driver,
        }
    }

    /// Sends a WebDriver command that must succeed.
    #[track_caller]
    fn post(&self, path: &str, body: &Value) -> Value {
        let answer = send("POST", &format!("{}/{path}", self.session_url), body).unwrap();
        assert!(answer["error"].is_null(), "{answer}");
        answer
    }

    /// Goes to `url`, and waits until the page has loaded.
    pub fn open(&self, url: &str) {
        self.post("url", &json!({"url": url}));
    }

    /// Returns the value of a JavaScript expression in the page.
    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        let script = json!({"script": format!("return {expression}"), "args": []});
        self.post("execute/sync", &script)
    }

    /// Waits until the page shows `words`. Any white space in the page counts as one space.
    #[track_caller]
    pub fn await_text(&self, words: &str) {
        let url = format!("{}/execute/sync", self.session_url);
        let script = json!({
            "script": "return document.body.innerText.replace(/\\s+/g, ' ')",
            "args": [],
        });
        // The script can fail while the page is loading, so this does not use `evaluate`.
        eventually(
            || send("POST", &url, &script).unwrap(),
            |text| text.as_str().is_some_and(|text| text.contains(words)),
        );
    }

    /// Presses and releases each key in turn.
    pub fn press(&self, keys: &str) {
        let mut strokes = Vec::new();
        for key in keys.chars() {
            strokes.push(json!({"type": "keyDown", "value": key}));
            strokes.push(json!({"type": "keyUp", "value": key}));
        }
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": strokes});
        self.post("actions", &json!({"actions": [keyboard]}));
    }

    /// Returns what the page has written to the console since the last call.
    pub fn take_console_messages(&self) -> Value {
        self.post("se/log", &json!({"type": "browser"}))
    }

    /// Saves the whole page as a PNG file, including what is below the window.
    pub fn save_screenshot(&self, path: &Path) {
        let height = self.evaluate("document.documentElement.getBoundingClientRect().height");
        let width = self.evaluate("innerWidth");
        let command = json!({
            "cmd": "Page.captureScreenshot",
            "params": {
                "captureBeyondViewport": true,
                "clip": {"x": 0, "y": 0, "width": width, "height": height, "scale": 1},
            },
        });
        let image = self.post("goog/cdp/execute", &command);
        let png = BASE64_STANDARD.decode(image["data"].as_str().unwrap());
        std::fs::write(path, png.unwrap()).unwrap();
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        _ = send("DELETE", &self.session_url, &Value::Null);
    }
}

/// Finds the port that chromedriver chose, once it has started.
fn port_in_log(log: &str) -> Option<String> {
    let (_, rest) = log.split_once("started successfully on port ")?;
    let (port, _) = rest.split_once('.')?;
    Some(port.to_owned())
}

/// Sends a request to chromedriver, and returns the `value` of its answer.
fn send(method: &str, url: &str, body: &Value) -> reqwest::Result<Value> {
    block_on(async {
        let client = reqwest::Client::builder().no_proxy().build()?;
        let mut request = client.request(method.parse().unwrap(), url);
        if !body.is_null() {
            request = request.body(body.to_string());
        }
        let bytes = request.send().await?.bytes().await?;
        let mut answer: Value = serde_json::from_slice(&bytes).unwrap();
        Ok(answer["value"].take())
    })
}
