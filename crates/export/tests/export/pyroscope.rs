//! Fitting what Pyroscope does with a request, over OTLP and in its own API.

use serde_json::{Value, json};
use unspool_export::Exporter;
use unspool_export::Protocol::{Otlp, Parca, Pyroscope};
use unspool_profile::{Frame, Thread};
use unspool_testkit::{Receiver, Scratch, eventually};

use crate::example::{deep, idle, interval, services, workers};
use crate::rig::{LONG, export, plan, read, send, server};

/// The service and the total of each series that `receiver` has kept, sorted.
fn kept(receiver: &Receiver) -> Vec<String> {
    let describe = |series: &Value| {
        let labels = &series["labels"];
        let service = labels["service.name"].as_str().or(labels["service_name"].as_str());
        let total = match series["samples"].as_array() {
            Some(samples) => samples.iter().map(|it| it["value"].as_i64().unwrap()).sum(),
            None => read(series).total(0),
        };
        format!("{} {total}", service.unwrap())
    };
    let mut all: Vec<_> = receiver.profiles().iter().map(describe).collect();
    all.sort();
    all
}

#[test]
fn many_workers_of_one_program_stay_under_the_burst_limit() {
    let receiver = Receiver::new();
    receiver.answer(r#"{"pyroscope": {}}"#);
    assert_eq!(send(Otlp, &receiver, workers(40, 100, 1000)).len(), 40);
    assert!(receiver.requests().iter().all(|request| request["accepted"] == true));
}

#[test]
fn a_lower_burst_limit_only_takes_more_requests() {
    let (scratch, receiver) = (Scratch::new(), Receiver::new());
    receiver.answer(r#"{"pyroscope": {"burst": 3000}}"#);
    let exporter = Exporter::start(plan(&scratch, [server(Otlp, &receiver)])).unwrap();
    exporter.submit(workers(5, 1, 1000));
    eventually("the workers", || (receiver.profiles().len() >= 5).then_some(()));
    exporter.finish(LONG);
    assert_eq!(kept(&receiver), ["pool 1"; 5]);
}

#[test]
fn a_request_over_connect_s_size_limit_is_halved() {
    for complaint in [
        "message size 901 is larger than configured max 700",
        "read first 700 bytes of message: exceeded 700 byte http.MaxBytesReader limit",
    ] {
        let receiver = Receiver::new();
        let body = json!({"code": "resource_exhausted", "message": complaint}).to_string();
        receiver.answer(&json!({"limit": 700, "over": 429, "over_body": body}).to_string());
        send(Pyroscope, &receiver, services(&["a", "b", "c"]));
        assert_eq!(kept(&receiver), ["a 1", "b 2", "c 3"]);
        assert_eq!(receiver.requests()[0]["accepted"], false);
    }
}

#[test]
fn a_series_with_too_many_labels_gives_up_the_program_s_rarest() {
    let mut profile = idle(0);
    let frame = profile.add_frame(Frame::named("main"));
    let stack = profile.add_stack([frame], None);
    let keys: Vec<_> = (0..30).map(|index| format!("key{index}")).collect();
    let thread = Thread { pid: 1, tid: 1, process: "a", name: "a" };
    for (request, count) in [("1", 30), ("2", 30), ("", 0)] {
        let own = keys[..count].iter().map(|key| (&**key, "same")).chain([("id", request)]);
        let labels = profile.add_thread(thread, own.chain([("service.name", "shop")]));
        profile.add_sample(stack, labels, &[1]);
    }
    let receiver = Receiver::new();
    for series in send(Pyroscope, &receiver, profile) {
        let labels = &series["labels"];
        assert!(labels.as_object().unwrap().len() <= 30, "{labels}");
        assert!(labels["team_name"] == "red" && labels["thread"] == "a", "{labels}");
    }
    assert_eq!(kept(&receiver), ["shop 1", "shop 2"]);
}

#[test]
fn only_the_series_that_failed_go_again_even_after_a_restart() {
    for (protocol, code) in [
        (Otlp, "resource_exhausted"),
        (Otlp, "internal"),
        (Pyroscope, "resource_exhausted"),
        (Pyroscope, "internal"),
    ] {
        let (scratch, receiver) = (Scratch::new(), Receiver::new());
        receiver.answer(&format!(r#"{{"pyroscope": {{"errors": {{"b": "{code}"}}}}}}"#));
        export(plan(&scratch, [server(protocol, &receiver)]), [services(&["a", "b", "c"])]);
        assert_eq!(kept(&receiver), ["a 1", "c 3"], "{protocol:?} {code}");
        receiver.answer("{}");
        export(plan(&scratch, [server(protocol, &receiver)]), []);
        assert_eq!(kept(&receiver), ["a 1", "b 2", "c 3"], "{protocol:?} {code}");
        assert_eq!(scratch.run("find spool -type f"), "");
    }
}

#[test]
fn an_invalid_series_does_not_take_a_delayed_one_with_it() {
    let (scratch, receiver) = (Scratch::new(), Receiver::new());
    let errors = r#"{"a": "invalid_argument", "c": "resource_exhausted"}"#;
    receiver.answer(&format!(r#"{{"pyroscope": {{"errors": {errors}}}}}"#));
    let usual = || plan(&scratch, [server(Pyroscope, &receiver)]);
    let counts = export(usual(), [services(&["a", "b", "c"])]);
    assert_eq!(counts["unspool_export_dropped_profiles_total pyroscope refused"], 1.0);
    receiver.answer("{}");
    export(usual(), []);
    assert_eq!(kept(&receiver), ["b 2", "c 3"]);
}

#[test]
fn a_server_that_does_not_say_what_it_kept_gets_one_process_at_a_time() {
    let (scratch, receiver) = (Scratch::new(), Receiver::new());
    receiver.answer(r#"{"pyroscope": {"sequential": true, "errors": {"a": "internal"}}}"#);
    let exporter = Exporter::start(plan(&scratch, [server(Otlp, &receiver)])).unwrap();
    exporter.submit(services(&["a", "b", "c"]));
    receiver.await_requests(1);
    // Each request now has room for one series.
    receiver.answer(r#"{"pyroscope": {"sequential": true, "burst": 50}}"#);
    exporter.submit(services(&["d", "e"]));
    exporter.finish(LONG);
    assert_eq!(kept(&receiver), ["a 1", "b 2", "c 3", "d 1", "e 2"]);
}

#[test]
fn a_stack_over_a_thousand_frames_keeps_its_leaves_and_is_marked() {
    let ends =
        |stack: Vec<String>| format!("{} {} {}", stack.len(), stack[0], stack.last().unwrap());
    let arrived = |protocol, depth| {
        let receiver = Receiver::new();
        let series = send(protocol, &receiver, deep(depth)).remove(0);
        if let Some(stack) = series["samples"][0]["stack"].as_str() {
            return ends(stack.split(';').map(str::to_owned).collect());
        }
        let profile = read(&series);
        let stack = profile.stack(profile.samples().next().unwrap().stack);
        ends(stack.iter().map(|&frame| profile.name(frame).into_owned()).collect())
    };
    for protocol in [Otlp, Pyroscope] {
        assert_eq!(arrived(protocol, 1000), "1000 f1 f1000");
        assert_eq!(arrived(protocol, 1001), "1000 [incomplete: too-deep] f1001");
    }
    assert_eq!(arrived(Parca, 1001), "1001 f1 f1001");
}

#[test]
fn the_pieces_of_one_process_have_different_moments() {
    let receiver = Receiver::new();
    receiver.answer(r#"{"limit": 3000}"#);
    let pieces = send(Otlp, &receiver, workers(1, 100, 100));
    let starts: Vec<_> = pieces.iter().map(|piece| piece["start"].as_u64().unwrap()).collect();
    assert!(starts.len() > 1 && starts.is_sorted_by(|a, b| a < b), "{starts:?}");
    let whole = send(Otlp, &Receiver::new(), interval(0));
    assert!(whole.iter().all(|process| process["start"] == whole[0]["start"]));
}
