//! Downloads from elfutils' server, and from servers that misbehave. All are on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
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

/// A server that gives each request the same bytes, and a count of the requests.
fn serve(response: Vec<u8>) -> (String, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let requests = Arc::new(AtomicUsize::new(0));
    let count = requests.clone();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            count.fetch_add(1, SeqCst);
            let _ = stream.write_all(&response);
        }
    });
    (url, requests)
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
    assert_eq!((asked.load(SeqCst), said), (1, vec![]));
}

#[test]
fn a_silent_or_broken_server_costs_one_warning() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let silent = format!("http://user:secret@{}", silent.local_addr().unwrap());
    let (broken, _) = serve(b"HTTP/1.1 200 OK\r\nContent-Length: 9999\r\n\r\ncut short".into());
    for url in [silent, broken.replace("http", "https"), broken] {
        let debuginfod = Debuginfod::new(&url).with_limits(1 << 20, Duration::from_millis(200));
        let search = DebugSearch { debuginfod, ..Default::default() };
        let said = warnings(|| {
            (0..3)
                .for_each(|n| assert!(search.executable(&BuildId([n; 20].into()), None).is_none()))
        });
        assert!(
            matches!(&said[..], [one] if one.contains("giving up") && !one.contains("secret")),
            "{said:?}"
        );
    }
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
