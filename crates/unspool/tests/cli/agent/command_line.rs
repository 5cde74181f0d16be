//! What is refused at the start, and what never reaches a log.

use unspool_testkit::{Receiver, Scratch, eventually};

use super::{Agent, closed_port, command, workload};

#[test]
fn a_setting_that_cannot_work_is_refused_at_the_start() {
    let scratch = Scratch::new();
    let target = scratch.start("sh -c 'echo ready; exec sleep 1000'");
    let (_reserved, url) = closed_port();
    scratch.write("file", "");
    for (flags, expected) in [
        ("", "nowhere to go"),
        ("--otlp ${URL#*//}", "bad URL in --otlp: it does not start with http://"),
        ("--parca ${URL}x", "bad URL in --parca"),
        ("--otlp $URL --otlp $URL/", "is given twice"),
        ("--otlp $URL --token-file missing", "cannot read missing"),
        ("--otlp $URL --parca http://127.0.0.1:1 --token-file file", "say which one --token-file"),
        ("--otlp $URL --token-file file --token-file $URL=file", "given twice for one server"),
        ("--otlp $URL --header s3cret", "--header number 1 is not NAME: VALUE"),
        ("--otlp ${URL/http/https} --ca-cert file", "holds no certificate"),
        ("--otlp $URL --ca-cert missing", "cannot read missing"),
        ("--otlp $URL --spool file", "cannot use the spool file"),
        ("--otlp $URL --spool-limit 100", "at least 4K"),
        ("--dir file/out", "cannot use the folder file/out"),
        ("--dir out --label team", "write it as KEY=VALUE"),
        ("--dir out --label 'a b=c'", "bad --label"),
        ("--dir out --report-interval 0", "from 100ms to 24h"),
        ("--dir out --metrics ${URL#*//}", "cannot serve --metrics"),
        ("--dir out --cgroup $PWD", "cannot be used with"),
    ] {
        let status = command(&scratch, &target, "timeout 60", flags).env("URL", &url).status();
        let log = scratch.read("log");
        assert_eq!(status.unwrap().code(), Some(2), "{flags}: {log}");
        assert!(log.contains(expected) && !log.contains("s3cret"), "{flags}: {log}");
    }
}

#[test]
fn secrets_reach_no_log_file_or_metric_even_if_the_server_quotes_them() {
    let ((scratch, shapes), receiver, other) = (workload(), Receiver::new(), Receiver::new());
    let quoted = "s3cret-header s3cret-key s3cret-login s3cret-variable";
    receiver.answer(&format!(r#"{{"status": 503, "body": "no: {quoted} \u001b[2J"}}"#));
    other.answer(r#"{"status": 401, "body": "who is s3cret-token?"}"#);
    scratch.write("token", "s3cret-token");
    let url = receiver.url.replace("//", "//user:s3cret-login@");
    let flags = format!(
        "-F 199 --report-interval 200ms --metrics 0 --pyroscope '{url}/?key=s3cret-key' \
         --parca {0} --token-file {0}=token --header '{1}=X-Key: s3cret-header'",
        other.url, receiver.url
    );
    let variables = "UNSPOOL_LOG=trace UNSPOOL_PYROSCOPE_HEADERS=x-other=s3cret-variable";
    let agent = Agent::start(&scratch, command(&scratch, &shapes, variables, &flags));
    agent.await_metric("unspool_export_failed_requests_total pyroscope", 1.0);
    agent.await_metric("unspool_export_failed_requests_total parca", 1.0);
    let page = scratch.run(
        "exec 3<>/dev/tcp/127.0.0.1/$(grep -Po '(?<=:)\\d+(?=/metrics)' log) &&
         printf 'GET /metrics HTTP/1.0\r\n\r\n' >&3 && cat <&3",
    );
    let log = agent.stop();
    assert_eq!(receiver.requests()[0]["headers"]["x-key"], "s3cret-header");
    assert!(log.contains("503 Service Unavailable: no: …") && page.contains("pyroscope"), "{log}");
    assert!(log.contains("401 Unauthorized: who is …?; check the URL"), "{log}");
    let spool = scratch.run("find state && zcat state/unspool/spool/v1/*/*");
    for text in [log, page] {
        assert!(!text.contains("s3cret") && !text.contains('\u{1b}'), "{text}");
    }
    assert!(!spool.contains("s3cret"));
}

#[test]
fn with_a_folder_named_the_environment_adds_no_server() {
    let ((scratch, shapes), receiver) = (workload(), Receiver::new());
    let variable = format!("OTEL_EXPORTER_OTLP_ENDPOINT={0} DEBUGINFOD_URLS={0}", receiver.url);
    let variable = format!("{variable} XDG_CACHE_HOME=$PWD/cache");
    let flags = "-F 199 --report-interval 100ms --dir out --dir-limit 12K";
    let agent = Agent::start(&scratch, command(&scratch, &shapes, &variable, flags));
    let oldest = || scratch.run("ls out").lines().next().map(str::to_owned);
    let first = eventually("a file", oldest);
    eventually("rotation", || oldest().filter(|name| *name != first));
    agent.stop();
    assert_eq!(scratch.run("ls -A out").lines().count(), 3);
    assert!(scratch.run("go tool pprof -top out/*").contains("  spin\n"));
    assert!(receiver.requests().is_empty() && !scratch.path("state").exists());
    assert!(!scratch.path("cache").exists(), "it has asked for debug files");
}
