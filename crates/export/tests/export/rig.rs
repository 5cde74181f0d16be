//! An exporter in a folder of its own.

use std::net::TcpListener;
use std::time::Duration;

use serde_json::Value;
use unspool_export::{Environment, Exporter, Labels, Plan, Protocol, Server, ServerFlags, metrics};
use unspool_profile::Profile;
use unspool_testkit::{Receiver, Scratch, eventually};

use crate::example;

/// Far longer than sending takes.
pub const LONG: Duration = Duration::from_secs(90);

pub fn server(protocol: Protocol, receiver: &Receiver) -> Server {
    server_at(protocol, &receiver.url, &[])
}

pub fn server_at(protocol: Protocol, url: &str, variables: &[(&str, &str)]) -> Server {
    let environment = variables.iter().copied().collect();
    Server::from_flags(&[(protocol, url)], &ServerFlags::default(), &environment).unwrap().remove(0)
}

pub fn plan(scratch: &Scratch, servers: impl IntoIterator<Item = Server>) -> Plan {
    Plan {
        labels: Labels::new("box", &Environment::default(), &["team.name=red".into()]).unwrap(),
        servers: servers.into_iter().collect(),
        spool: scratch.path("spool"),
        spool_limit: 64 << 20,
        stream: "cpu".into(),
        folders: Vec::new(),
        folder_limit: 64 << 20,
    }
}

/// Runs an exporter until it has done what it can with `profiles`, and returns its metrics.
pub fn export(plan: Plan, profiles: impl IntoIterator<Item = Profile>) -> Value {
    let exporter = Exporter::start(plan).unwrap();
    let address = serve_metrics(&exporter);
    profiles.into_iter().for_each(|profile| exporter.submit(profile));
    exporter.finish(LONG);
    Receiver::scrape(&address)
}

/// Sends one profile, and returns what arrived.
pub fn send(protocol: Protocol, receiver: &Receiver, profile: Profile) -> Vec<Value> {
    export(plan(&Scratch::new(), [server(protocol, receiver)]), [profile]);
    receiver.profiles()
}

pub fn serve_metrics(exporter: &Exporter) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, counts) = (listener.local_addr().unwrap(), exporter.metrics());
    metrics::serve(listener, move |page| counts.write(page)).unwrap();
    address.to_string()
}

/// The pprof file of a series.
pub fn read(series: &Value) -> Profile {
    let file = std::fs::File::open(series["file"].as_str().unwrap()).unwrap();
    unspool_profile::read(file, 1 << 30).unwrap()
}

/// The numbers of the example's intervals that `receiver` has accepted, in their order.
pub fn arrived(receiver: &Receiver) -> Vec<u64> {
    let start = |profile: &Value| {
        let in_file = || read(profile).start.unwrap().duration_since(std::time::UNIX_EPOCH);
        profile["start"].as_u64().unwrap_or_else(|| in_file().unwrap().as_nanos() as u64)
    };
    let profiles = receiver.profiles();
    let of_job = |profile: &&Value| profile["labels"]["service_name"] == "job";
    let once = profiles.iter().filter(|p| of_job(p) || p["labels"]["service.name"] == "job");
    once.map(start).map(example::number).collect()
}

#[track_caller]
pub fn await_arrival(receiver: &Receiver, expected: &[u64]) {
    let enough = || Some(arrived(receiver)).filter(|found| found.len() >= expected.len());
    assert_eq!(eventually("the intervals", enough), expected);
}
