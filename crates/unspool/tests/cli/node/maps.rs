//! Source maps from the TypeScript compiler, against Node's own use of them.

use unspool_testkit::{Folded, Scratch, environment};

use super::{parts, prepared};

/// Compiles `src/typed.ts` to `dist/typed.js`.
fn compiled(flag: &str) -> Scratch {
    let scratch = prepared();
    let compiler = environment("npm").join("node_modules/.bin/tsc");
    let flags = format!("{flag} --target es2022 --outDir dist src/typed.ts");
    scratch
        .run(&format!("mkdir src; cp $W/node/typed.ts src; ./node {} {flags}", compiler.display()));
    scratch
}

/// Runs the script, does `meanwhile`, and checks unspool's places against those in Node's trace.
/// Returns the file that they are in, and unspool's warnings.
#[track_caller]
fn checked(scratch: &Scratch, flags: &str, meanwhile: &str) -> (String, String) {
    let running = scratch.start(&format!("./node {flags} dist/typed.js"));
    running.until_asleep();
    let warnings =
        scratch.run(&format!("{meanwhile}\n./unspool dump {} -o out.folded 2>&1", running.pid()));
    let stacks = Folded::parse(&scratch.read("out.folded")).complete();
    let frames = &stacks.with("Server.handle* * respond* park*").0[0].0;
    let own =
        frames.iter().rev().filter_map(|frame| parts(frame)).filter(|it| it.1.contains("typed."));
    let ours: Vec<_> = own.map(|(_, file, line)| format!("{file}:{line}")).collect();

    let trace = scratch.read("trace.txt");
    let places = trace.lines().filter(|line| line.contains("typed."));
    let theirs: Vec<_> =
        places.map(|it| it.split_once('(').unwrap().1.rsplit_once(':').unwrap().0).collect();
    assert_eq!(
        (ours.len(), &ours[1..]),
        (4, &theirs.iter().map(|&it| it.to_owned()).collect::<Vec<_>>()[1..])
    );
    (ours[0].rsplit('/').next().unwrap().split(':').next().unwrap().to_owned(), warnings)
}

#[test]
fn frames_have_the_original_file_and_line() {
    for flag in ["--sourceMap", "--inlineSourceMap"] {
        let (file, warnings) = checked(&compiled(flag), "--enable-source-maps", "");
        assert!(file == "typed.ts" && !warnings.contains("source map"), "{file} {warnings}");
    }
}

#[test]
fn a_map_that_cannot_be_used_costs_only_the_original_lines() {
    let scratch = compiled("--sourceMap");
    scratch.run("cp -r dist built");
    for (damage, cause) in [
        ("truncate -s 200 dist/typed.js.map", "EOF while parsing"),
        ("truncate -s 10G dist/typed.js.map", "larger than 64 MiB"),
        ("rm dist/typed.js.map; mkfifo dist/typed.js.map", "not a regular file"),
        ("sed -i '1i // A newer build.' dist/typed.js", "no longer the script that is running"),
    ] {
        scratch.run("rm -r dist; cp -r built dist");
        let (file, warnings) = checked(&scratch, "", damage);
        assert!(file == "typed.js" && warnings.matches(cause).count() == 1, "{file} {warnings}");
    }
}
