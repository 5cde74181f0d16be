//! Downloads from elfutils' server, and from servers that misbehave. All are on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use unspool_binary::{BuildId, DebugSearch, Debuginfod, Elf};
use unspool_testkit::{Running, Scratch};

use crate::support::{SPLIT, knows_source, open_with, warnings};

fn search(scratch: &Scratch, urls: &str) -> DebugSearch {
    let debuginfod = Debuginfod::new(urls).with_cache(scratch.path("cache/unspool"), 1 << 20);
    DebugSearch { debuginfod, ..Default::default() }
}

fn build(scratch: &Scratch) -> BuildId {
    scratch.build(SPLIT);
    Elf::open(scratch.path("app")).unwrap().build_id().unwrap().clone()
}

/// The head of each request, in lower case.
type Requests = Arc<Mutex<Vec<String>>>;

/// A server that gives each request the same bytes.
fn serve(response: Vec<u8>) -> (String, Requests) {
    serve_in_turn(vec![response])
}

/// A server that gives `responses` one by one, and the last from then on.
fn serve_in_turn(responses: Vec<Vec<u8>>) -> (String, Requests) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let requests = Requests::default();
    let log = requests.clone();
    std::thread::spawn(move || {
        for (index, mut stream) in listener.incoming().flatten().enumerate() {
            // It says nothing to a client that speaks TLS, and keeps it waiting.
            if !starts_with_get(&stream) {
                let _ = std::io::copy(&mut stream, &mut std::io::sink());
                continue;
            }
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            log.lock().unwrap().push(head.join("\n").to_lowercase());
            let _ = stream.write_all(&responses[index.min(responses.len() - 1)]);
        }
    });
    (url, requests)
}

fn starts_with_get(stream: &TcpStream) -> bool {
    let mut first = [0];
    stream.peek(&mut first).is_ok() && first == *b"G"
}

fn status(line: &str) -> Vec<u8> {
    format!("HTTP/1.1 {line}\r\nConnection: close\r\nContent-Length: 0\r\n\r\n").into()
}

/// Whether a client with these `DEBUGINFOD_` variables, and no cache unless they name one, finds
/// the executable.
fn finds(id: &BuildId, variables: &[(&str, &str)]) -> bool {
    let variable = |name: &str| {
        let name = name.strip_prefix("DEBUGINFOD_")?;
        variables.iter().find(|it| it.0 == name).map(|it| it.1.to_owned())
    };
    let debuginfod = Debuginfod::from_variables(&variable, None);
    DebugSearch { debuginfod, ..Default::default() }.executable(id, None).is_some()
}

fn ok(body: &[u8]) -> Vec<u8> {
    [b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n", body].concat()
}

/// The server listens on every interface, so it gets a network of its own that has only loopback.
/// The calling thread joins that network.
#[allow(deprecated, reason = "only unsharing file descriptors is unsafe")]
fn start_debuginfod(scratch: &Scratch) -> Running {
    rustix::thread::unshare(rustix::thread::UnshareFlags::NEWNET).expect("this test needs root");
    scratch.run("ip link set lo up");
    let server =
        Running::new(scratch.command("exec debuginfod -p 8002 -d :memory: -c 1 -F served 2>log"));
    let deadline = Instant::now() + Duration::from_secs(120);
    while TcpStream::connect("127.0.0.1:8002").is_err() {
        assert!(Instant::now() < deadline, "debuginfod did not start: {}", scratch.read("log"));
        std::thread::sleep(Duration::from_millis(20));
    }
    server
}

#[test]
fn elfutils_serves_symbols_and_executables() {
    let scratch = Scratch::new();
    let id = build(&scratch);
    scratch.run("mkdir served && cp full served");
    let url = "http://127.0.0.1:8002/";
    let server = start_debuginfod(&scratch);
    let uncached = || DebugSearch { debuginfod: Debuginfod::new(url), ..Default::default() };
    let indexed = (0..2400).find_map(|_| {
        std::thread::sleep(Duration::from_millis(50));
        uncached().executable(&id, None)
    });
    assert_eq!(indexed.unwrap().elf.bytes(), std::fs::read(scratch.path("full")).unwrap());

    let works =
        || knows_source(&scratch, &mut open_with(scratch.path("app"), search(&scratch, url)));
    scratch.write("cache", "a file where the cache's folder should be");
    assert!(works());
    scratch.run("rm cache");
    assert!(works());
    scratch.run("cd cache/unspool && for entry in *; do rm $entry; mkfifo $entry; done");
    assert!(works());
    drop(server);
    assert!(works(), "the cache answers");
}

#[test]
fn a_miss_is_remembered_and_the_next_server_is_asked() {
    let scratch = Scratch::new();
    let id = build(&scratch);
    let (lacking, asked) = serve(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n".into());
    let (having, _) = serve(ok(&std::fs::read(scratch.path("app")).unwrap()));
    let said = warnings(|| {
        assert!(search(&scratch, &lacking).executable(&id, None).is_none());
        assert!(search(&scratch, &format!("{lacking} {having}")).executable(&id, None).is_some());
    });
    assert_eq!((asked.lock().unwrap().len(), said), (1, vec![]));
}

#[test]
fn a_silent_or_broken_server_is_given_up() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let silent = format!("http://user:secret@{}", silent.local_addr().unwrap());
    let (broken, _) = serve(b"HTTP/1.1 200 OK\r\nContent-Length: 9999\r\n\r\ncut short".into());
    for (url, count) in [(silent, 1), (broken.replace("http", "https"), 1), (broken, 3)] {
        let debuginfod = Debuginfod::new(&url).with_limits(1 << 20, Duration::from_millis(200));
        let search = DebugSearch { debuginfod, ..Default::default() };
        let said = warnings(|| {
            (0..5)
                .for_each(|n| assert!(search.executable(&BuildId([n; 20].into()), None).is_none()))
        });
        assert!(said.len() == count && said[count - 1].contains("giving up"), "{said:?}");
        assert!(!said.concat().contains("secret"), "{said:?}");
    }
}

#[test]
fn a_fault_that_may_pass_is_retried_and_costs_no_other_file() {
    let scratch = Scratch::new();
    let id = build(&scratch);
    let file = ok(&std::fs::read(scratch.path("app")).unwrap());
    let flaky = || serve_in_turn(vec![status("503 Busy"), Vec::new(), file.clone()]).0;
    assert_eq!(warnings(|| assert!(finds(&id, &[("URLS", &flaky())]))), [""; 0]);
    assert!(!finds(&id, &[("URLS", &flaky()), ("RETRY_LIMIT", "1")]));

    let responses = [vec![status("500 Broken"); 3], vec![file]].concat();
    let search = search(&scratch, &serve_in_turn(responses).0);
    assert!(search.executable(&BuildId([1; 20].into()), None).is_none());
    assert!(search.executable(&id, None).is_some());
}

#[test]
fn headers_reach_the_server_and_not_the_one_that_it_redirects_to() {
    let scratch = Scratch::new();
    let id = build(&scratch);
    scratch.write("headers", "X-Key: secret\r\n  \n");
    let (mirror, at_mirror) = serve(ok(&std::fs::read(scratch.path("app")).unwrap()));
    let away = status(&format!("302 Found\r\nLocation: {mirror}/file"));
    let (url, at_server) = serve_in_turn(vec![status("301 Moved\r\nLocation: /new"), away]);
    let (url, file) = (url.replace("//", "//me:pw@"), scratch.path("headers"));
    assert!(finds(&id, &[("URLS", &url), ("HEADERS_FILE", file.to_str().unwrap())]));
    let secrets = |requests: Requests| {
        let all = requests.lock().unwrap().concat();
        ["x-key: secret", "authorization: basic"].map(|header| all.matches(header).count())
    };
    assert_eq!((secrets(at_server), secrets(at_mirror)), ([2, 2], [0, 0]));
}

#[test]
fn elfutils_variables_mean_what_they_mean_there() {
    let scratch = Scratch::new();
    let id = build(&scratch);
    scratch.run(&format!("install -D app served/buildid/{id}/executable"));
    let url = format!("file://{}", scratch.path("served").display());
    assert!(finds(&id, &[("URLS", &url), ("MAXSIZE", "0"), ("TIMEOUT", "-1"), ("MAXTIME", "0")]));
    assert!(!finds(&id, &[("URLS", &url), ("MAXSIZE", "100")]));
    let said = warnings(|| assert!(finds(&id, &[("URLS", &url), ("TIMEOUT", "10s")])));
    assert!(said[0].contains("ignoring DEBUGINFOD_TIMEOUT"), "{said:?}");

    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let silent = format!("http://{}", silent.local_addr().unwrap());
    assert!(!finds(&id, &[("URLS", &silent), ("TIMEOUT", "0"), ("MAXTIME", "1")]));

    scratch.run(&format!(
        "DEBUGINFOD_URLS={url} DEBUGINFOD_CACHE_PATH=$PWD/shared debuginfod-find executable {id} &&
         rm -r served"
    ));
    let shared = scratch.path("shared");
    assert!(finds(&id, &[("URLS", &url), ("CACHE_PATH", shared.to_str().unwrap())]));
}

#[test]
fn wrong_and_oversized_files_are_refused_and_not_kept() {
    let scratch = Scratch::new();
    let id = build(&scratch);
    for (file, limit, why) in [("/bin/true", 1 << 20, "not that build"), ("app", 1000, "over 1000")]
    {
        let mut search =
            search(&scratch, &serve(ok(&std::fs::read(scratch.path(file)).unwrap())).0);
        search.debuginfod = search.debuginfod.with_limits(limit, Duration::from_secs(60));
        let said = warnings(|| assert!(search.executable(&id, None).is_none()));
        assert!(matches!(&said[..], [one] if one.contains(why)), "{said:?}");
        assert_eq!(scratch.run("ls -A cache/unspool"), "");
    }
}

#[test]
fn the_cache_drops_what_was_used_longest_ago() {
    let scratch = Scratch::new();
    let id = build(&scratch);
    scratch.run(
        "mkdir -p cache/unspool && cd cache/unspool && truncate -s 512K recent stale \
         && touch -a -d '2 days ago' stale",
    );
    let (url, _) = serve(ok(&std::fs::read(scratch.path("app")).unwrap()));
    assert!(search(&scratch, &url).executable(&id, None).is_some());
    assert_eq!(scratch.run("ls cache/unspool"), format!("{id}.executable\nrecent\n"));
}
