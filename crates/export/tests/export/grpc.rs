//! OTLP over gRPC, against gRPC's own server.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;
use unspool_export::Protocol::{Otlp, OtlpGrpc};
use unspool_export::{Exporter, Server, ServerFlags};
use unspool_testkit::{Receiver, Scratch};

use crate::example::{interval, wide};
use crate::rig::{LONG, arrived, await_arrival, export, plan, send, server, server_at};

#[test]
fn grpc_carries_the_same_profiles_as_http() {
    let over_http = send(Otlp, &Receiver::new(), interval(0));
    assert_eq!(send(OtlpGrpc, &Receiver::grpc(""), interval(0)), over_http);
    assert_eq!(over_http.len(), 3);
}

#[test]
fn a_request_over_the_server_s_limit_goes_in_parts() {
    let profiles = send(OtlpGrpc, &Receiver::grpc(""), wide(6000, 1));
    let samples = |profile: &Value| profile["samples"].as_array().unwrap().len();
    assert!(profiles.len() > 1);
    assert_eq!(profiles.iter().map(samples).sum::<usize>(), 6000);
}

#[test]
fn each_status_is_treated_as_the_specification_says() {
    let receiver = Receiver::grpc("");
    let outcome = |answer: &str| {
        receiver.answer(answer);
        let (scratch, before) = (Scratch::new(), receiver.requests().len());
        let exporter = Exporter::start(plan(&scratch, [server(OtlpGrpc, &receiver)])).unwrap();
        exporter.submit(interval(0));
        exporter.finish(LONG);
        match (receiver.requests().len() - before, scratch.run("find spool -type f").is_empty()) {
            (1, true) => "dropped",
            (1, false) => "set aside",
            (2.., false) => "repeated",
            other => panic!("{answer}: {other:?}"),
        }
    };
    for (codes, expected) in [
        ("CANCELLED DEADLINE_EXCEEDED ABORTED OUT_OF_RANGE UNAVAILABLE DATA_LOSS", "repeated"),
        ("UNKNOWN RESOURCE_EXHAUSTED UNIMPLEMENTED INTERNAL UNAUTHENTICATED", "set aside"),
        ("INVALID_ARGUMENT", "dropped"),
    ] {
        for code in codes.split(' ') {
            assert_eq!(outcome(&format!(r#"{{"code": "{code}"}}"#)), expected, "{code}");
        }
    }
    assert_eq!(outcome(r#"{"code": "RESOURCE_EXHAUSTED", "delay": 0}"#), "repeated");
    assert_eq!(outcome(r#"{"code": "UNAUTHENTICATED", "early": true}"#), "set aside");

    receiver.answer(r#"{"rejected": 1}"#);
    let counts = export(plan(&Scratch::new(), [server(OtlpGrpc, &receiver)]), [interval(0)]);
    assert_eq!(counts["unspool_export_dropped_profiles_total otlp-grpc refused"], 1.0);
}

#[test]
fn a_call_is_made_again_after_its_timeout_or_the_delay_that_the_server_asks_for() {
    for (answer, timeout, least) in
        [(r#"{"hang": true}"#, "2000", 2), (r#"{"code": "UNAVAILABLE", "delay": 2}"#, "0", 2)]
    {
        let (scratch, receiver) = (Scratch::new(), Receiver::grpc(""));
        receiver.answer(answer);
        let server = server_at(OtlpGrpc, &receiver.url, &[("UNSPOOL_OTLP_TIMEOUT", timeout)]);
        let (exporter, since) =
            (Exporter::start(plan(&scratch, [server])).unwrap(), Instant::now());
        exporter.submit(interval(0));
        receiver.await_requests(2);
        assert!(since.elapsed() >= Duration::from_secs(least), "{answer}");
    }
}

#[test]
fn opentelemetry_s_variables_choose_grpc_with_or_without_a_scheme() {
    let receiver = Receiver::grpc("");
    let bare = receiver.url.strip_prefix("http://").unwrap();
    let configured = |more: &[(&str, &str)]| {
        let common = [("PROTOCOL", "grpc"), ("HEADERS", "api-key=a,host=site,connection=close")];
        let named = |&(name, value): &(&str, &str)| {
            (format!("OTEL_EXPORTER_OTLP_{name}"), value.to_owned())
        };
        let environment = common.iter().chain(more).map(named).collect();
        Server::from_environment(&ServerFlags::default(), &environment).unwrap()
    };
    assert_eq!(configured(&[("ENDPOINT", bare)])[0].origin(), format!("https://{bare}"));
    let plain = [("ENDPOINT", bare), ("INSECURE", "true")];
    let own = [("PROFILES_ENDPOINT", &*receiver.url), ("COMPRESSION", "none")];
    for (number, variables) in [(0, plain), (1, own)] {
        export(plan(&Scratch::new(), configured(&variables)), [interval(number)]);
        assert_eq!(receiver.requests()[number as usize]["headers"]["api-key"], "a");
    }
    assert_eq!(arrived(&receiver), [0, 1]);
}

#[test]
fn opentelemetry_s_variables_do_not_turn_off_tls_for_unspool_s_own_endpoint() {
    let variables = [
        ("OTEL_EXPORTER_OTLP_INSECURE", "true"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf"),
        ("UNSPOOL_OTLP_PROTOCOL", "grpc"),
        ("UNSPOOL_OTLP_ENDPOINT", "127.0.0.1:4317"),
    ];
    let environment = variables.iter().map(|it| (it.0.to_owned(), it.1.to_owned())).collect();
    let servers = Server::from_environment(&ServerFlags::default(), &environment).unwrap();
    assert_eq!(servers[0].origin(), "https://127.0.0.1:4317");
}

#[test]
fn a_call_goes_through_the_proxy() {
    let (scratch, receiver) = (Scratch::new(), Receiver::grpc(""));
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://user:pass@{}", proxy.local_addr().unwrap());
    let server = server_at(OtlpGrpc, "http://profiles.invalid:4317", &[("http_proxy", &url)]);
    let exporter = Exporter::start(plan(&scratch, [server])).unwrap();
    exporter.submit(interval(0));

    let mut near = proxy.accept().unwrap().0;
    let lines = BufReader::new(&near).lines().map(Result::unwrap);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    assert_eq!(head[0], "CONNECT profiles.invalid:4317 HTTP/1.1");
    assert!(head.contains(&"Proxy-Authorization: Basic dXNlcjpwYXNz".to_owned()), "{head:?}");
    near.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
    let far = TcpStream::connect(receiver.url.strip_prefix("http://").unwrap()).unwrap();
    for (from, to) in [(&near, &far), (&far, &near)] {
        let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
        thread::spawn(move || io::copy(&mut from, &mut to));
    }
    await_arrival(&receiver, &[0]);
}
