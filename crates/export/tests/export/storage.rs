//! The spool and rotated files.

use unspool_export::Protocol::Otlp;
use unspool_export::{Exporter, Plan};
use unspool_testkit::{Receiver, Running, Scratch, eventually};

use crate::example::{idle, interval};
use crate::rig::{LONG, arrived, await_arrival, export, plan, serve_metrics, server, server_at};

/// A receiver that is down.
fn outage() -> (Scratch, Receiver) {
    let receiver = Receiver::new();
    receiver.answer(r#"{"status": 503}"#);
    (Scratch::new(), receiver)
}

#[test]
fn the_spool_is_private_and_outlasts_the_exporter() {
    let (scratch, receiver) = outage();
    export(plan(&scratch, [server(Otlp, &receiver)]), (0..2).map(interval));
    let listing = scratch.run("find spool -printf '%m %p\n' | sed -E 's/otlp-.{8}/otlp-X/' | sort");
    let expected = "\
        600 spool/v1/otlp-X-cpu/unspool-20270115T080000.000Z.pb.gz\n\
        600 spool/v1/otlp-X-cpu/unspool-20270115T080010.000Z.pb.gz\n\
        700 spool\n700 spool/v1\n700 spool/v1/otlp-X-cpu\n";
    assert_eq!(listing, expected);

    let other = Receiver::new();
    export(plan(&scratch, [server(Otlp, &other)]), []);
    receiver.answer("{}");
    export(plan(&scratch, [server(Otlp, &receiver)]), [interval(2)]);
    assert_eq!((arrived(&receiver), arrived(&other)), (vec![0, 1, 2], vec![]));
}

/// What `agent --otlp http://127.0.0.1:1` of the first release left in its spool, in base64.
const RELEASED: &str = "\
H4sIAAAAAAAA/42TP2zTQBTGOftsX5KWXgMU1/yLDBLBamznObGcTgwMHbshsQT7ciFGjm3l7CrsMCMxsTPwZ2JhQCwgscDA
iMSAhASquiHEBAgJJWmRKjFw07133/d7uu90VUwQlaqYrFBa36xqSJKxomp1pfLr9durBiaYygYmKlUMTAjVDEyqtGJgskRr
BibL8/1Rqs285MCrPXt498r/e41VgvTHrabsGgG6jLbQNjLqRNLv7Faap9zTBz2zRhBF+ssNUyKzQqJIv98yJSKZNSJTpD+a
FbJZI5gife+iKRFsHiUKlfQ3XyomJgrdNFeISiX99m7FVIhK92ZWjSL96SVTIppZI4Qi/cV8gjVLZtXCRKJ1CxOZHrNmNzpu
qUShJxprlkpUerKhW5hodB2OgCbCcZ5wAQrLyrSAmjNOC0eMwpwLqPIpZ2URRgkHOcqmUBllorDTcMxBAddtuyDn8QDUfb2W
TzLGhQA5SwawJPhkJ2Z8oVeL0YSHA5CLeAAyy0uopWGaCc6ydCAAizxOQYnTlE9AycqCTwCPwziFtX4/iSPWF0U4KfosTJL+
vL9hO0yUjm074pYY8Fw4aV4kzr+09ghWD1HmgPW/ACbKua81P7UZqAsdNNtRrwdRB6Ke124zH4ZBBN1uAG7gsiEfeh73go7P
QjjvlGIygzjTwO/7nVYSp+W0dSNdkG2R2T40e17I/DZn3TDgUdvr+cPeMBp4XZd7bb8XdrtBF4Kw48LyfpKNRcor+6/USDJR
bDZcUNOwiHf41vsH3179/v7jp779/Mmnr/K1+Ze4/vndx8pN6czZHN37IF8gqH4YZ2rnFsuSkASYUn3lD7patRhSAwAA";

#[test]
fn a_spool_of_the_first_release_is_found_and_sent_whole() {
    let (scratch, receiver) = (Scratch::new(), Receiver::new());
    scratch.write("released", RELEASED);
    scratch.run(
        "mkdir -p spool/v1/otlp-34360171-cpu && cd spool/v1/* &&
         base64 -d <../../../released >unspool-20261230T023819.918Z.pb.gz",
    );
    // A queue is named for its server's port, and the receiver's differs from run to run.
    let empty = Scratch::new();
    export(plan(&empty, [server_at(Otlp, "http://127.0.0.1:1", &[])]), []);
    assert_eq!(empty.run("ls spool/v1"), "otlp-34360171-cpu\n");
    export(plan(&scratch, [server(Otlp, &receiver)]), []);
    scratch.run("cd spool/v1 && mv otlp-34360171-cpu/* . && rmdir otlp-34360171-cpu && mv *.gz */");
    export(plan(&scratch, [server(Otlp, &receiver)]), []);
    let [profile] = &receiver.profiles()[..] else { panic!("{:?}", receiver.profiles()) };
    let labels = ["host.name", "service.name", "process.executable.path"];
    assert_eq!(labels.map(|key| &profile["labels"][key]), ["box", "old", "/mnt/shapes"]);
    let samples = profile["samples"].as_array().unwrap();
    let stack = "_start;__libc_start_main;__libc_start_call_main;main;outer;inner;spin";
    assert!(samples.iter().all(|sample| sample["stack"] == stack), "{profile}");
    assert_eq!(samples.iter().map(|sample| sample["value"].as_i64().unwrap()).sum::<i64>(), 16);
}

#[test]
fn a_full_spool_drops_its_oldest_and_counts_them() {
    let (scratch, receiver) = outage();
    let small = || Plan { spool_limit: 3 * 4096, ..plan(&scratch, [server(Otlp, &receiver)]) };
    export(small(), (0..3).map(interval));
    // While the exporter waits, none is being sent, and so any may go.
    receiver.answer(r#"{"status": 503, "headers": {"retry-after": "3"}}"#);
    let exporter = Exporter::start(small()).unwrap();
    let address = serve_metrics(&exporter);
    let counted =
        |name: &str, count: f64| (Receiver::scrape(&address)[name] == count).then_some(());
    eventually("a failure", || counted("unspool_export_failed_requests_total otlp", 1.0));
    (3..5).for_each(|number| exporter.submit(interval(number)));
    eventually("losses", || counted("unspool_export_dropped_profiles_total otlp full", 2.0));
    receiver.answer("{}");
    await_arrival(&receiver, &[2, 3, 4]);
}

#[test]
fn damaged_files_are_counted_and_the_rest_are_sent() {
    let (scratch, receiver) = outage();
    export(plan(&scratch, [server(Otlp, &receiver)]), (0..6).map(interval));
    scratch.run(
        "cd spool/v1/* && set -- * && truncate -s 0 $1 && truncate -s -20 $2 && echo 'a;b 1' >$4 &&
         printf xxxx | dd of=$5 bs=1 seek=200 conv=notrunc && touch notes .unspool-draft",
    );
    receiver.answer("{}");
    let counts = export(plan(&scratch, [server(Otlp, &receiver)]), []);
    assert_eq!(arrived(&receiver), [2, 5]);
    assert_eq!(counts["unspool_export_dropped_profiles_total otlp damaged"], 4.0);
    assert_eq!(scratch.run("ls -A spool/v1/*"), "notes\n");
}

#[test]
fn two_exporters_never_share_a_queue() {
    let (scratch, receiver) = outage();
    let usual = || plan(&scratch, [server(Otlp, &receiver)]);
    let first = Exporter::start(usual()).unwrap();
    let error = Exporter::start(usual()).err().unwrap().to_string();
    assert!(error.contains("another agent is using it; give another with --spool"), "{error}");
    Exporter::start(Plan { stream: "off-cpu".into(), ..usual() }).unwrap().finish(LONG);
    first.finish(LONG);
    Exporter::start(usual()).unwrap().finish(LONG);
}

#[test]
fn a_queue_that_no_agent_claims_is_cleared_after_a_week() {
    let (scratch, receiver) = outage();
    scratch.run(
        "for queue in v1/old v1/recent v2/old; do
           mkdir -p spool/$queue && touch spool/$queue/unspool-20200101T000000.000Z.pb.gz; done
         touch -d '8 days ago' spool/*/old",
    );
    export(plan(&scratch, [server(Otlp, &receiver)]), []);
    let left = scratch.run("find spool -type f -printf '%h\n' | sort");
    assert_eq!(left, "spool/v1/recent\nspool/v2/old\n");
}

#[test]
fn with_a_full_disk_profiles_wait_in_memory() {
    let (scratch, receiver) = outage();
    // The mount lasts as long as its namespace's one process, and is reached through that.
    let holder = Running::until_ready(scratch.command(
        "mkdir disk && exec unshare --mount sh -c 'mount -t tmpfs -o size=64k none disk &&
         head -c 64k /dev/zero >disk/filler && echo ready && exec sleep infinity'",
    ));
    let disk = format!("/proc/{}/cwd/disk", holder.pid());
    let on_disk =
        || Plan { spool: disk.clone().into(), ..plan(&scratch, [server(Otlp, &receiver)]) };
    let exporter = Exporter::start(on_disk()).unwrap();
    (0..2).for_each(|number| exporter.submit(interval(number)));
    receiver.await_requests(1);
    receiver.answer("{}");
    await_arrival(&receiver, &[0, 1]);

    receiver.answer(r#"{"status": 503}"#);
    let before = receiver.requests().len();
    exporter.submit(interval(2));
    receiver.await_requests(before + 1);
    assert_eq!(scratch.run(&format!("ls {disk}/v1/* && rm {disk}/filler")), "");
    exporter.finish(LONG);
    receiver.answer("{}");
    export(on_disk(), []);
    assert_eq!(arrived(&receiver), [0, 1, 2]);
}

#[test]
fn files_rotate_across_restarts_and_others_files_stay() {
    let scratch = Scratch::new();
    scratch.run("mkdir out && head -c 100k /dev/zero >out/mine.pb.gz");
    let folders = || vec![scratch.path("out")];
    let rotating = || Plan { folders: folders(), folder_limit: 3 * 4096, ..plan(&scratch, []) };
    export(rotating(), [interval(0), interval(1)]);
    let counts = export(rotating(), [idle(2), interval(2)]);
    let expected = "mine.pb.gz\nunspool-20270115T080010.000Z.pb.gz\n\
        unspool-20270115T080020.000Z.pb.gz\nunspool-20270115T080020.001Z.pb.gz\n";
    assert_eq!(scratch.run("ls -A out"), expected);
    assert!(!scratch.path("spool").exists());
    let tags = scratch.run("go tool pprof -tags out/unspool-*");
    assert!(
        ["host.name", "box", "team.name", "worker-2"].iter().all(|tag| tags.contains(tag)),
        "{tags}"
    );

    for (name, value) in [
        ("unspool_intervals_total", 2.0),
        ("unspool_samples_total", 8.0),
        ("unspool_samples_lost_total", 2.0),
        ("unspool_complete_seconds_total", 0.35),
        ("unspool_incomplete_seconds_total too-deep", 0.05),
        ("unspool_export_profiles_total dir", 2.0),
        ("unspool_export_stored_profiles dir", 3.0),
    ] {
        assert!((counts[name].as_f64().unwrap() - value).abs() < 1e-9, "{name}: {counts}");
    }
}
