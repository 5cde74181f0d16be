//! A stand-in for the servers that the agent sends to, which decodes with others' code.

use serde_json::Value;

use crate::{Running, Scratch, environment, eventually};

/// A running `workloads/agent/receiver.py`, or `grpc_receiver.py` beside it.
pub struct Receiver {
    /// Where it listens.
    pub url: String,
    _process: Running,
    scratch: Scratch,
}

impl Receiver {
    /// Starts one that accepts everything.
    #[expect(clippy::new_without_default, reason = "it starts a process")]
    pub fn new() -> Self {
        Self::with_tls("")
    }

    /// `files` are its certificate with its key, and any authority that clients must be known to.
    pub fn with_tls(files: &str) -> Self {
        Self::start("receiver.py", files)
    }

    /// Starts one for OTLP over gRPC. `files` are none, or both of those for [`Self::with_tls`].
    pub fn grpc(files: &str) -> Self {
        Self::start("grpc_receiver.py", files)
    }

    fn start(program: &str, files: &str) -> Self {
        let scratch = Scratch::new();
        scratch.write("answer.json", "{}");
        scratch.write("requests.jsonl", "");
        let script = format!("exec {} $W/agent/{program} {files}", python());
        let mut process = Running::new(scratch.command(&script));
        let port: u16 = process.line().parse().expect("the receiver did not start");
        let scheme = if files.is_empty() { "http" } else { "https" };
        Self { url: format!("{scheme}://127.0.0.1:{port}"), _process: process, scratch }
    }

    /// Sets how it answers from now on, such as `{"status": 503}`. `{}` accepts.
    pub fn answer(&self, json: &str) {
        self.scratch.write("draft", json);
        std::fs::rename(self.scratch.path("draft"), self.scratch.path("answer.json")).unwrap();
    }

    /// Every request so far. Panics if one broke its protocol.
    pub fn requests(&self) -> Vec<Value> {
        let log = self.scratch.read("requests.jsonl");
        let lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        let requests: Vec<Value> = lines.map(|line| serde_json::from_str(line).unwrap()).collect();
        if let Some(error) = requests.iter().find_map(|request| request["error"].as_str()) {
            panic!("the receiver could not decode a request:\n{error}");
        }
        requests
    }

    /// Waits until there have been `count` requests, and returns all so far.
    #[track_caller]
    pub fn await_requests(&self, count: usize) -> Vec<Value> {
        eventually("the requests", || Some(self.requests()).filter(|all| all.len() >= count))
    }

    /// The profiles that it has kept: those of accepted requests, and any kept of the others.
    pub fn profiles(&self) -> Vec<Value> {
        let kept = |request: Value| {
            let key = if request["accepted"] == true { "profiles" } else { "kept" };
            request[key].as_array().cloned().unwrap_or_default()
        };
        self.requests().into_iter().flat_map(kept).collect()
    }

    /// The Prometheus metrics at `address`, each by its name and the values of its labels.
    pub fn scrape(address: &str) -> Value {
        let json = Scratch::new().run(&format!("{} $W/agent/scrape.py {address}", python()));
        serde_json::from_str(&json).unwrap()
    }
}

fn python() -> String {
    format!("{}/bin/python -B", environment("agent").display())
}
