//! What each protocol makes of a profile.

use serde_json::{Value, json};
use unspool_export::Protocol;
use unspool_testkit::{Receiver, Scratch};

use crate::example::{crowd, events, idle, interval, waits, wide};
use crate::rig::{read, send};

fn by_label<'a>(profiles: &'a [Value], key: &str, value: Value) -> &'a Value {
    profiles.iter().find(|profile| profile["labels"][key] == value).unwrap()
}

/// What `go tool pprof -raw` makes of a series, with single spaces.
fn raw(series: &Value) -> String {
    let text = Scratch::new().run(&format!("go tool pprof -raw {}", series["file"]));
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn assert_holds(text: &str, expected: &[&str]) {
    for expected in expected {
        assert!(text.contains(expected), "{expected} is not in {text}");
    }
}

#[test]
fn otlp_has_a_resource_for_each_process_with_the_conventional_names() {
    let receiver = Receiver::new();
    let profiles = send(Protocol::Otlp, &receiver, interval(0));
    assert_eq!(receiver.requests()[0]["path"], "/v1development/profiles");
    assert_eq!(profiles.len(), 3);
    let shop = by_label(&profiles, "process.pid", json!(7));
    let native =
        json!({"profile.frame.type": "native", "process.executable.build_id.gnu": "0123abcd"});
    let expected = json!({
        "id": shop["id"],
        "labels": {
            "host.name": "box", "team.name": "red", "service.name": "shop", "process.pid": 7,
            "process.executable.name": "shop", "process.executable.path": "/opt/shop",
            "systemd.unit": "shop.service", "container.id": "c0ffee", "k8s.pod.uid": "1-2-3",
        },
        "start": 1_800_000_000_000_000_000_u64,
        "duration": 10_000_000_000_u64,
        "type": "samples/count",
        "period": "50000000 cpu/nanoseconds",
        "samples": [{
            "labels": {"thread.id": 8, "thread.name": "worker-1"},
            "value": 3,
            "stack": "main;serve;parse;vfs_read",
            "locations": [
                {"address": 0x10, "file": "/opt/shop", "attributes": native,
                 "lines": [["main", "shop.c", 3]]},
                {"address": 0x20, "file": "/opt/shop", "attributes": native,
                 "lines": [["serve", "shop.c", 7], ["parse", "shop.c", 9]]},
                {"address": 0, "file": "", "attributes": {"profile.frame.type": "kernel"},
                 "lines": [["vfs_read", "", 0]]},
            ],
        }],
    });
    assert_eq!(*shop, expected);
    let job = by_label(&profiles, "service.name", json!("job"));
    assert_ne!(job["id"], shop["id"]);
    assert_eq!(job["samples"][0]["stack"], "[incomplete: too-deep];shop+0x30;run");
    assert_eq!(job["samples"][0]["locations"][2]["attributes"]["profile.frame.type"], "cpython");
}

#[test]
fn pyroscope_and_parca_get_series_without_ids_that_go_tool_pprof_reads() {
    for (protocol, path) in [
        (Protocol::Pyroscope, "/push.v1.PusherService/Push"),
        (Protocol::Parca, "/parca.profilestore.v1alpha1.ProfileStoreService/WriteRaw"),
    ] {
        let receiver = Receiver::new();
        let series = send(protocol, &receiver, interval(0));
        assert_eq!(receiver.requests()[0]["path"], path);
        assert_eq!(series.len(), 2);
        let shop = by_label(&series, "service_name", json!("shop"));
        let labels = json!({
            "__name__": "process_cpu", "host_name": "box", "team_name": "red", "service_name": "shop",
            "process": "shop", "executable": "/opt/shop", "systemd_unit": "shop.service",
            "container_id": "c0ffee", "k8s_pod_uid": "1-2-3", "thread": "worker-N",
        });
        assert_eq!(shop["labels"], labels);
        let expected = [
            "PeriodType: cpu nanoseconds Period: 50000000",
            "Duration: 10s",
            "cpu/nanoseconds 7 350000000: 1 2 3 Locations",
            "parse shop.c:9",
            "/opt/shop 0123abcd [FN]",
        ];
        assert_holds(&raw(shop), &expected);
        let job = raw(by_label(&series, "service_name", json!("job")));
        assert_holds(&job, &["[incomplete: too-deep]", "run job.py"]);
        assert!(!job.contains("serve"), "{job}");
    }
}

#[test]
fn waits_go_as_nanoseconds_under_a_name_that_servers_take() {
    let profiles = send(Protocol::Otlp, &Receiver::new(), waits());
    let shop = by_label(&profiles, "process.pid", json!(7));
    assert_eq!(shop["type"], "off_cpu/nanoseconds");
    assert_eq!(shop["samples"][0]["value"], 3000);

    let receiver = Receiver::new();
    let series = send(Protocol::Pyroscope, &receiver, waits());
    let shop = by_label(&series, "service_name", json!("shop"));
    assert_eq!(shop["labels"]["__name__"], "off_cpu");
    assert_holds(&raw(shop), &["Period: 1 ", "off_cpu/nanoseconds[dflt] 7000:"]);
}

#[test]
fn an_event_s_series_has_a_name_that_does_not_start_with_a_digit() {
    let receiver = Receiver::new();
    let series = send(Protocol::Parca, &receiver, events("9p:9p_client_req"));
    assert_eq!(series[0]["labels"]["__name__"], "_9p_9p_client_req");
}

#[test]
fn an_idle_interval_makes_no_request() {
    let receiver = Receiver::new();
    send(Protocol::Otlp, &receiver, idle(0));
    assert_eq!(receiver.requests().len(), 0);
}

#[test]
fn a_profile_over_pyroscope_s_limits_goes_in_parts_of_different_moments() {
    for (stacks, length) in [(16_001, 1), (100, 21_000)] {
        let receiver = Receiver::new();
        let parts = send(Protocol::Pyroscope, &receiver, wide(stacks, length));
        assert_eq!(parts[0]["labels"]["service_name"], "unknown_service");
        let parts: Vec<_> = parts.iter().map(read).collect();
        assert_eq!(parts.len(), 2);
        assert_eq!(parts[0].total(0) + parts[1].total(0), stacks as i64);
        assert_ne!(parts[0].start, parts[1].start);
    }
}

#[test]
fn thousands_of_short_processes_are_one_series_or_several_small_requests() {
    let receiver = Receiver::new();
    let series = send(Protocol::Parca, &receiver, crowd(3000));
    let [series] = &series[..] else { panic!("{} series", series.len()) };
    assert_eq!((read(series).samples().len(), read(series).total(0)), (1, 3000));

    let receiver = Receiver::new();
    assert_eq!(send(Protocol::Otlp, &receiver, crowd(3000)).len(), 3000);
    let sizes: Vec<_> = receiver.requests().iter().map(|it| it["size"].as_u64().unwrap()).collect();
    assert!(sizes.len() > 1 && sizes.iter().all(|&size| size < 2 << 20), "{sizes:?}");
}

#[test]
fn a_request_that_is_too_large_is_halved_until_it_fits() {
    let receiver = Receiver::new();
    receiver.answer(r#"{"limit": 3000}"#);
    let parts = send(Protocol::Otlp, &receiver, wide(100, 100));
    let samples = parts.iter().flat_map(|part| part["samples"].as_array().unwrap());
    let mut stacks: Vec<_> = samples.map(|sample| sample["stack"].as_str().unwrap()).collect();
    assert_eq!(stacks.len(), 100);
    stacks.sort_unstable();
    stacks.dedup();
    assert!(stacks.len() == 100 && parts.len() > 4);
}
