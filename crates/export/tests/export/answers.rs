//! What is sent again, and what is not.

use std::time::{Duration, Instant};

use unspool_export::Exporter;
use unspool_export::Protocol::{self, Otlp, Parca, Pyroscope};
use unspool_testkit::{Receiver, Scratch, eventually};

use crate::example::{interval, wide};
use crate::rig::{LONG, arrived, await_arrival, export, plan, server, server_at};

#[test]
fn each_protocol_keeps_or_drops_a_profile_by_its_own_rules() {
    const KEPT: bool = true;
    const DROPPED: bool = false;
    let cases: &[(Protocol, &str, bool)] = &[
        (Otlp, r#"{"status": 429}"#, KEPT),
        (Otlp, r#"{"status": 502}"#, KEPT),
        (Otlp, r#"{"status": 504}"#, KEPT),
        (Otlp, r#"{"status": 307, "headers": {"location": "/elsewhere"}}"#, KEPT),
        (Otlp, r#"{"status": 400}"#, DROPPED),
        (
            Otlp,
            r#"{"status": 400, "body": "Client sent an HTTP request to an HTTPS server."}"#,
            KEPT,
        ),
        (Otlp, r#"{"status": 401}"#, KEPT),
        (Otlp, r#"{"status": 500}"#, KEPT),
        (Otlp, r#"{"rejected": 1}"#, DROPPED),
        (Otlp, r#"{"limit": 1}"#, DROPPED),
        (Pyroscope, r#"{"status": 500}"#, KEPT),
        (Pyroscope, r#"{"status": 401}"#, KEPT),
        (Pyroscope, r#"{"headers": {"content-type": "text/html"}}"#, KEPT),
        (Pyroscope, r#"{"status": 400}"#, DROPPED),
        (Parca, r#"{"status": 503}"#, KEPT),
        (Parca, r#"{"grpc": 14}"#, KEPT),
        (Parca, r#"{"headers": {}}"#, KEPT),
        (Parca, r#"{"grpc": 3}"#, DROPPED),
        (Parca, r#"{"headers": {"grpc-status": "3"}}"#, DROPPED),
    ];
    let receiver = Receiver::new();
    for &(protocol, answer, is_kept) in cases {
        receiver.answer(answer);
        let counts = export(plan(&Scratch::new(), [server(protocol, &receiver)]), [interval(0)]);
        let found =
            ["stored_profiles {}", "dropped_profiles_total {} refused", "profiles_total {}"]
                .map(|name| format!("unspool_export_{}", name.replace("{}", protocol.name())))
                .map(|name| counts[&name] == 1.0);
        assert_eq!(found, [is_kept, !is_kept, false], "{protocol:?} {answer}: {counts}");
    }
    assert!(receiver.requests().iter().all(|request| request["path"] != "/elsewhere"));
}

#[test]
fn after_an_outage_every_interval_arrives_once_and_in_order() {
    let scratch = Scratch::new();
    let receivers = [Otlp, Pyroscope, Parca].map(|protocol| (protocol, Receiver::new()));
    receivers.iter().for_each(|(_, receiver)| receiver.answer(r#"{"status": 503}"#));
    let servers = receivers.iter().map(|(protocol, receiver)| server(*protocol, receiver));
    let exporter = Exporter::start(plan(&scratch, servers)).unwrap();
    (0..4).for_each(|number| exporter.submit(interval(number)));
    for (_, receiver) in &receivers {
        receiver.await_requests(2);
        receiver.answer("{}");
    }
    receivers.iter().for_each(|(_, receiver)| await_arrival(receiver, &[0, 1, 2, 3]));
    exporter.finish(LONG);
    assert_eq!(scratch.run("find spool -type f"), "");
    let requests = receivers[0].1.requests();
    assert_eq!(requests[0]["profiles"], requests[1]["profiles"]);
}

#[test]
fn over_otlp_a_refused_profile_waits_until_a_newer_one_is_taken() {
    for status in [401, 403, 404, 500] {
        let (scratch, receiver) = (Scratch::new(), Receiver::new());
        receiver.answer(&format!(r#"{{"status": {status}}}"#));
        let exporter = Exporter::start(plan(&scratch, [server(Otlp, &receiver)])).unwrap();
        for number in 0..3 {
            exporter.submit(interval(number));
            receiver.await_requests(number as usize + 1);
        }
        receiver.answer("{}");
        exporter.submit(interval(3));
        exporter.finish(LONG);
        assert_eq!((arrived(&receiver), receiver.requests().len()), (vec![3, 0, 1, 2], 7));
        assert_eq!(scratch.run("find spool -type f"), "");
    }
}

#[test]
fn a_profile_that_always_fails_holds_up_no_other_and_is_kept() {
    let (scratch, receiver) = (Scratch::new(), Receiver::new());
    receiver.answer(r#"{"limit": 2000, "over": 500}"#);
    let exporter = Exporter::start(plan(&scratch, [server(Pyroscope, &receiver)])).unwrap();
    exporter.submit(wide(1000, 1));
    // Only OTLP forbids trying again while there is no newer one.
    receiver.await_requests(2);
    for number in 1..4 {
        exporter.submit(interval(number));
        await_arrival(&receiver, &[1, 2, 3][..number as usize]);
    }
    exporter.finish(LONG);
    assert_eq!(scratch.run("find spool -type f").lines().count(), 1);
}

#[test]
fn retry_after_is_obeyed_even_at_the_end() {
    let (scratch, receiver) = (Scratch::new(), Receiver::new());
    receiver.answer(r#"{"status": 429, "headers": {"retry-after": "2"}}"#);
    let exporter = Exporter::start(plan(&scratch, [server(Otlp, &receiver)])).unwrap();
    let since = Instant::now();
    exporter.submit(interval(0));
    receiver.await_requests(1);
    receiver.answer("{}");
    exporter.finish(LONG);
    assert_eq!(arrived(&receiver), [0]);
    assert!(since.elapsed() >= Duration::from_secs(2));
}

#[test]
fn a_server_that_hangs_holds_up_neither_the_others_nor_the_end() {
    let (scratch, stuck, healthy) = (Scratch::new(), Receiver::new(), Receiver::new());
    stuck.answer(r#"{"hang": true}"#);
    let first = server_at(Otlp, &stuck.url, &[("OTEL_EXPORTER_OTLP_TIMEOUT", "0")]);
    let exporter = Exporter::start(plan(&scratch, [first, server(Otlp, &healthy)])).unwrap();
    exporter.submit(interval(0));
    stuck.await_requests(1);
    (1..4).for_each(|number| exporter.submit(interval(number)));
    await_arrival(&healthy, &[0, 1, 2, 3]);
    exporter.finish(Duration::from_secs(1));
    assert_eq!(stuck.requests().len(), 1);
    eventually("the spool", || {
        (scratch.run("find spool -type f").lines().count() == 4).then_some(())
    });
}

#[test]
fn a_request_that_times_out_is_made_again() {
    let (scratch, receiver) = (Scratch::new(), Receiver::new());
    receiver.answer(r#"{"hang": true}"#);
    let server = server_at(Parca, &receiver.url, &[("UNSPOOL_PARCA_TIMEOUT", "500")]);
    let exporter = Exporter::start(plan(&scratch, [server])).unwrap();
    exporter.submit(interval(0));
    let requests = receiver.await_requests(2);
    assert_eq!(requests[0]["size"], requests[1]["size"]);
}
