//! PHP in php-fpm's workers and as a library, and a version that is not known.

use unspool_testkit::{Folded, PHP_TRACING};

use super::chain::{assert_as_backtrace, assert_parked};
use super::{Stacks, WITHOUT_BPF, assert_complete, installed, parts, prepared, spending};

/// Each page takes the memory of the last, and has one number in its class, method, file and line.
fn check_pages(flags: &str, percent: u64) {
    let scratch = prepared();
    let server = format!("{} {flags}", installed("bin/php-fpm"));
    let command = format!("-- ./php $W/php/requests.php {server}");
    let stacks = Stacks::recorded(&scratch, &command).php;
    let folder = scratch.run("pwd -P");
    let pages = stacks.0.iter().filter(|(calls, _)| calls.iter().any(|it| it.starts_with("Page")));
    for (calls, _) in pages {
        let number = &calls.last().unwrap()["Page".len()..][..2];
        let place = |line| format!("({}/page{number}.php:{line})", folder.trim());
        let method = |line| format!("Page{number}->show{number} {}", place(line));
        let [.., main, last] = &calls[..] else { panic!("{calls:?}") };
        assert!([method(number), method("0")].contains(last), "{calls:?}");
        assert!(
            [&format!("{{main}} {}", place(number)), "[unknown]"].contains(&&**main),
            "{calls:?}"
        );
    }
    let in_pages = |(calls, _): &(Vec<String>, u64)| !calls.concat().contains("requests.php");
    assert_complete(&Folded(stacks.0.iter().filter(|it| in_pages(it)).cloned().collect()), percent);
    assert!(stacks.with("Page*").total() >= 20, "{stacks}");
}

/// On a busy machine, many requests end before a name is read. Their stacks say so.
#[test]
fn functions_that_are_freed_after_each_request_never_get_anothers_name() {
    check_pages("-d opcache.enable=0", 10);
}

#[test]
fn workers_run_what_others_have_compiled() {
    check_pages(PHP_TRACING, 80);
}

#[test]
fn a_library_gives_each_thread_only_its_own_frames() {
    let scratch = prepared();
    let library = installed("lib/libphp.so");
    scratch.build(&format!(
        "globals=$(nm -D {library} | grep -o 'executor_globals\\(_offset\\)\\?$')
        gcc -O2 -no-pie -fno-pie -DGLOBALS=$globals $W/php/embed.c {library} -Wl,--allow-shlib-undefined -o embed"
    ));
    let program = format!("{} ./embed $W/php/chain.php", installed("bin/with-libraries"));
    let stacks = Stacks::recorded(&scratch, &format!("-- {} {program}", spending(1000)));
    assert_complete(&stacks.php.with("Shop\\descend*"), 98);
    assert_as_backtrace(&scratch, &stacks);
    let bystander = stacks.all.with("bystander");
    assert_complete(&bystander, 99);
    assert_eq!(bystander.with("{main}*").total(), 0, "{bystander}");

    let running = scratch.start_with_cores(&format!("{} WAIT=1 {program}", spending(0)));
    running.until_asleep();
    // Neither is told the thread pointer of a thread that sleeps.
    let pid = running.pid();
    assert_parked(&scratch, &Stacks::of(&scratch, &format!("record --off-cpu -d 0.2s -p {pid}")));
    scratch.run(&format!("{WITHOUT_BPF} ./unspool dump {pid} -o out.pb.gz"));
    assert_parked(&scratch, &Stacks::written(&scratch));
    scratch.abort(running);
    assert_parked(&scratch, &Stacks::of(&scratch, "dump core"));
}

#[test]
fn an_unknown_version_has_one_warning_and_no_frames() {
    let scratch = prepared();
    let (php, start) = (installed("root/usr/bin/php8.*"), installed("bin/with-libraries"));
    scratch.run(&format!("sed 's/API202.....,/API20991231,/g' {php} >future && chmod +x future"));
    let command = format!("{} {start} ./future -n $W/php/chain.php", spending(200));
    let warnings = scratch.run(&format!("./unspool record -F 999 -o out.folded -- {command} 2>&1"));
    assert_eq!(warnings.matches("PHP with API 20991231 is not supported").count(), 1, "{warnings}");
    let stacks = Folded::parse(&scratch.read("out.folded"));
    assert!(stacks.incomplete("unsupported-runtime").with("execute_ex").total() > 30, "{stacks}");
    assert_eq!(stacks.complete().with("execute_ex").total() + stacks.with("Shop*").total(), 0);
}

#[test]
fn files_whose_names_have_one_hash_stay_apart() {
    let scratch = prepared();
    for name in ["ab.php", "bA.php"] {
        scratch.write(name, "<?php for ($i = 0; $i < 30000000; $i++);");
    }
    scratch.write("both.php", "<?php\nrequire 'ab.php';\nrequire 'bA.php';\nusleep(300000);");
    let stacks = Stacks::recorded(&scratch, "-- ./php both.php").php.complete();
    let calls = stacks.0.iter().filter(|(frames, _)| frames.last().unwrap().starts_with("require"));
    let calls: Vec<_> = calls.map(|(frames, _)| (parts(&frames[0]).1, &frames[1])).collect();
    let is_right = |&(line, callee): &(_, &String)| callee.contains("/ab.php") == (line == Some(2));
    assert!(calls.iter().all(is_right) && calls.iter().any(|it| it.0 == Some(3)), "{stacks}");
}
