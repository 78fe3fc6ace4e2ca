//! Drives headless Chromium by its DevTools protocol, over a pipe.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use rig::{Process, wait_until};
use serde_json::{Value, json};
use tempfile::TempDir;

/// The sandbox does not start as root. No name resolves, so that the browser reaches only loopback.
const FLAGS: [&str; 10] = [
    "--headless",
    "--no-sandbox",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP fabric.example 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--remote-debugging-pipe",
];
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Chromium {
    process: Process,
    messages: Receiver<Value>,
    last_id: u64,
    session: Option<Value>,
    /// What the console has shown, with any exception and any dialog.
    pub complaints: Vec<String>,
    _profile: TempDir,
}

impl Chromium {
    pub fn start() -> Chromium {
        let profile = tempfile::tempdir().unwrap();
        let mut process = Process::spawn(
            Command::new("sh")
                .args([
                    "-c",
                    r#"exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null"#,
                    "sh",
                ])
                .args(FLAGS)
                .arg(format!("--user-data-dir={}", profile.path().display()))
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::null()),
        );
        let output = BufReader::new(process.0.stdout.take().unwrap());
        let (sender, messages) = channel();
        std::thread::spawn(move || {
            for message in output.split(0).map_while(Result::ok) {
                _ = sender.send(serde_json::from_slice(&message).unwrap());
            }
        });
        let mut browser = Chromium {
            process,
            messages,
            last_id: 0,
            session: None,
            complaints: Vec::new(),
            _profile: profile,
        };
        let tab = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let tab = json!({"targetId": tab["targetId"], "flatten": true});
        browser.session = Some(browser.call("Target.attachToTarget", tab)["sessionId"].take());
        for domain in ["Page", "Runtime", "Log"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser.call(
            "Emulation.setFocusEmulationEnabled",
            json!({"enabled": true}),
        );
        browser
    }

    /// Null if the call fails, as it does while one page replaces another.
    pub fn call(&mut self, method: &str, parameters: Value) -> Value {
        self.last_id += 1;
        let mut message = json!({"id": self.last_id, "method": method, "params": parameters});
        if let Some(session) = &self.session {
            message["sessionId"] = session.clone();
        }
        let input = self.process.0.stdin.as_mut().unwrap();
        input
            .write_all(format!("{message}\0").as_bytes())
            .expect("chromium runs");
        loop {
            let mut message = self
                .messages
                .recv_timeout(PATIENCE)
                .expect("chromium answers");
            match message["method"].as_str() {
                None if message["id"] == self.last_id => return message["result"].take(),
                Some("Page.javascriptDialogOpening") => panic!("a script ran: {message}"),
                Some("Log.entryAdded") if message["params"]["entry"]["level"] == "verbose" => {}
                Some("Log.entryAdded" | "Runtime.exceptionThrown" | "Runtime.consoleAPICalled") => {
                    self.complaints.push(message["params"].to_string());
                }
                _ => {}
            }
        }
    }

    pub fn evaluate(&mut self, expression: &str) -> Value {
        let parameters = json!({"expression": expression, "returnByValue": true});
        let answer = self.call("Runtime.evaluate", parameters);
        assert!(
            answer["exceptionDetails"].is_null(),
            "{expression}: {answer}"
        );
        answer["result"]["value"].clone()
    }

    #[track_caller]
    pub fn wait_for(&mut self, condition: &str) {
        let loaded = format!("document.readyState == 'complete' && Boolean({condition})");
        wait_until(condition, || self.evaluate(&loaded) == true);
    }

    pub fn open(&mut self, url: &str) {
        self.evaluate("window.isOld = true");
        self.call("Page.navigate", json!({"url": url}));
        self.wait_for("!window.isOld");
    }

    pub fn press(&mut self, key: &str) {
        let text = if key == "Enter" { "\r" } else { "" };
        self.call(
            "Input.dispatchKeyEvent",
            json!({"type": "keyDown", "key": key, "text": text}),
        );
        self.call(
            "Input.dispatchKeyEvent",
            json!({"type": "keyUp", "key": key}),
        );
    }

    /// Types into the field that has the focus, and sends its form.
    pub fn submit(&mut self, text: &str) {
        self.call("Input.insertText", json!({"text": text}));
        self.press("Enter");
    }
}
