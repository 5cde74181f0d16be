//! Under `sudo`, commands and files are the caller's. Its variables stand in for `sudo` itself.

use unspool_testkit::{Running, Scratch};

use crate::UNSPOOL;

const SUDO: &str = "env SUDO_UID=65534 SUDO_GID=65534 HOME=$PWD/home TMPDIR=$PWD/home ./unspool";

/// A folder with the caller's `home`, root's `private`, and a program of root's that sleeps.
fn machine() -> (Scratch, Running) {
    let scratch = Scratch::new();
    scratch.build("gcc -O2 -pthread $W/heap/census.c -o census");
    scratch.run(&format!(
        "cp {UNSPOOL} . && chmod 755 . && mkdir home private && chown 65534 home && \
         echo 'main 1' > in.folded && echo kept > private/kept.folded"
    ));
    let running = scratch.start("./census 100");
    (scratch, running)
}

/// Each way to write a file, with `OUT` for its name.
fn writers(pid: u32) -> [String; 8] {
    [
        &format!("record -p {pid} -d 0.1 -o OUT"),
        &format!("dump {pid} -o OUT"),
        &format!("heap {pid} -o OUT"),
        "report in.folded -o OUT",
        "diff in.folded in.folded -o OUT",
        "man OUT",
        "gpu-shim OUT",
        &format!("agent -p {pid} --report-interval 1s --dir OUT"),
    ]
    .map(str::to_owned)
}

#[track_caller]
fn assert_all_the_callers(scratch: &Scratch) {
    assert_eq!(scratch.run("find home -mindepth 1 ! -uid 65534 -o -mindepth 1 ! -gid 65534"), "");
}

#[test]
fn every_command_writes_as_the_caller() {
    let (scratch, running) = machine();
    for (index, writer) in writers(running.pid()).iter().enumerate() {
        let name = format!("home/{index}.folded");
        let command = format!("{SUDO} {}", writer.replace("OUT", &name));
        if writer.starts_with("agent") {
            let _agent = Running::new(scratch.command(&format!("exec {command}")));
            let has_profile = || scratch.try_run(&format!("ls {name}/*.pb.gz")).status.success();
            unspool_testkit::eventually("a profile", || has_profile().then_some(()));
        } else {
            scratch.run(&format!("{command} && test -e {name}"));
        }
    }
    assert_all_the_callers(&scratch);
}

#[test]
fn no_command_writes_through_a_link_to_roots_files() {
    let (scratch, running) = machine();
    scratch.run("ln -s ../private/kept.folded home/file.folded && ln -s ../private home/folder");
    let others = ["count -o OUT true", "swift dump-arrays --output-file OUT core"].map(Into::into);
    for writer in writers(running.pid()).into_iter().chain(others) {
        let takes_folder = ["man", "gpu-shim", "agent"].iter().any(|it| writer.starts_with(it));
        let first = if takes_folder { "home/folder" } else { "home/file.folded" };
        for name in [first, "home/folder/new.folded"] {
            let command = writer.replace("OUT", name);
            let output = scratch.try_run(&format!("timeout 60 {SUDO} {command}"));
            let said = String::from_utf8_lossy(&output.stderr);
            assert!(!output.status.success() && said.contains("-u SUDO_UID"), "{command}: {said}");
            assert_eq!(scratch.run("ls -A private; cat private/*"), "kept.folded\nkept\n");
        }
    }
}

#[test]
fn count_runs_its_command_as_the_caller() {
    let (scratch, _running) = machine();
    scratch.run(&format!("cp {UNSPOOL}-count ."));
    for flags in ["", "--only id"] {
        let command = "sh -c 'id -u; echo $USER $HOME; id -G'";
        let said = scratch.run(&format!("{SUDO} count {flags} -o home/%p.callgrind {command}"));
        assert_eq!(said, format!("65534\nnobody {}\n65534\n", scratch.path("home").display()));
        assert_all_the_callers(&scratch);
        scratch.run("grep -l 'cmd:.*id -u$' home/*.callgrind && rm home/*");
    }
}

#[test]
fn the_cache_and_the_spool_are_the_callers() {
    let (scratch, running) = machine();
    let serve = "exec python3 -u -m http.server --bind 127.0.0.1 -d private 0 2> /dev/null";
    let mut server = Running::new(scratch.command(serve));
    let greeting = server.line();
    let (url, pid) = (greeting.split(['(', ')']).nth(1).unwrap(), running.pid());
    // The server has no debug files, and its misses are remembered.
    let dump = format!("DEBUGINFOD_URLS={url} env -u XDG_CACHE_HOME {SUDO} dump {pid}");
    scratch.run(&format!("{dump} && ls home/.cache/unspool/debuginfod/*.miss"));
    let agent = format!("agent -p {pid} --report-interval 1s --otlp {url}");
    let agent =
        Running::new(scratch.command(&format!("exec env -u XDG_STATE_HOME {SUDO} {agent}")));
    let has_spool = || scratch.try_run("ls -d home/.local/state/*/spool/*/*").status.success();
    unspool_testkit::eventually("a spool", || has_spool().then_some(()));
    drop(agent);
    assert_all_the_callers(&scratch);

    scratch.run(&format!("rm -r home/.cache && ln -s ../private home/.cache && {dump}"));
    assert_eq!(scratch.run("ls -A private"), "kept.folded\n");
}

#[test]
fn the_shim_for_a_command_is_the_callers() {
    let (scratch, _running) = machine();
    let command = "sh -c 'stat -c %u home/unspool-*/ home/unspool-*/*'";
    let said = scratch.run(&format!("{SUDO} record --gpu -o home/out.folded {command}"));
    assert_eq!(said, "65534\n".repeat(3));
    assert_eq!(scratch.run("ls -A home"), "out.folded\n");
}

#[test]
fn a_rescued_recording_is_the_callers() {
    let (scratch, _running) = machine();
    scratch.run("install -d -o 65534 home/gone");
    scratch.try_run(&format!("{SUDO} record -o home/gone/out.pb.gz rmdir home/gone"));
    scratch.run("test -s home/unspool-rescued-*/out.pb.gz");
    assert_all_the_callers(&scratch);
}
