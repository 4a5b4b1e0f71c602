//! Child processes of the benchmark. The parent writes a request as a line of JSON, and the child
//! answers with another.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Another process of this program. Dropping it kills it.
pub struct ChildProcess {
    process: Child,
    requests: ChildStdin,
    answers: BufReader<ChildStdout>,
}

impl ChildProcess {
    /// Starts the process with `--child=ROLE`.
    pub fn start(role: &str) -> Self {
        let mut process = Command::new(std::env::current_exe().unwrap())
            .arg(format!("--child={role}"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        Self {
            requests: process.stdin.take().unwrap(),
            answers: BufReader::new(process.stdout.take().unwrap()),
            process,
        }
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// Sends a request, and waits for its answer.
    pub fn ask<T: DeserializeOwned>(&mut self, request: &impl Serialize) -> T {
        self.send(request);
        self.receive()
    }

    /// Sends a request, and leaves its answer to [`Self::receive`].
    pub fn send(&mut self, request: &impl Serialize) {
        let line = serde_json::to_string(request).unwrap() + "\n";
        self.requests.write_all(line.as_bytes()).unwrap();
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> T {
        let mut line = String::new();
        self.answers.read_line(&mut line).unwrap();
        assert!(!line.is_empty(), "a child has ended; is memory short?");
        serde_json::from_str(&line).unwrap()
    }
}

impl Drop for ChildProcess {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

/// In a child, returns the parent's requests until it has gone.
pub fn requests<T: DeserializeOwned>() -> impl Iterator<Item = T> {
    let lines = std::io::stdin().lines();
    lines.map(|line| serde_json::from_str(&line.unwrap()).unwrap())
}

/// In a child, answers the last request.
pub fn answer(value: impl Serialize) {
    println!("{}", serde_json::to_string(&value).unwrap());
}
