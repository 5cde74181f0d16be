//! `--source`, `--asm` and `--with-source`.

use serde_json::Value;
use unspool_profile::{Frame, LabelsId, Metric, Profile};
use unspool_testkit::Scratch;

use super::{assert_ends, run, run_json, save};
use crate::UNSPOOL;

/// `unspool.pb.gz` of a copy of `hot_lines.cc` in the folder.
fn recorded(compiler: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.build(&format!("cp $W/hot_lines.cc hot.cc; {compiler} -O2 -g hot.cc -o hot"));
    run(&scratch, "record -F 1999 ./hot");
    scratch
}

fn listing(scratch: &Scratch, arguments: &str) -> Value {
    run_json(scratch, &format!("report {arguments}"))["listings"][0].take()
}

#[track_caller]
fn line<'a>(lines: &'a Value, mark: &str) -> &'a Value {
    let is_marked = |line: &&Value| line["text"].as_str().is_some_and(|text| text.ends_with(mark));
    lines.as_array().unwrap().iter().find(is_marked).unwrap_or_else(|| panic!("{mark}: {lines}"))
}

fn sum(rows: &Value) -> i64 {
    rows.as_array().unwrap().iter().map(|row| row["own"].as_i64().unwrap()).sum()
}

/// The address and the mnemonic of each instruction of `function`, according to `objdump`.
fn disassembled(scratch: &Scratch, objdump: &str, function: &str) -> Vec<(String, String)> {
    let text = scratch.run(&format!("{objdump} --no-show-raw-insn --disassemble={function} hot"));
    let instruction = |line: &str| {
        let (address, text) = line.split_once(":\t")?;
        Some((format!("0x{}", address.trim()), text.split_whitespace().next()?.to_owned()))
    };
    text.lines().filter_map(instruction).collect()
}

#[track_caller]
fn assert_agrees(listing: &Value, expected: &[(String, String)]) {
    let ours = listing["instructions"].as_array().unwrap();
    assert!(ours.len() == expected.len() && ours.len() > 5, "{listing}\n{expected:?}");
    for (ours, (address, mnemonic)) in ours.iter().zip(expected) {
        // Padding has many spellings.
        let is_plain = !["nop", "cs", "xchg", "data16"].iter().any(|it| mnemonic.starts_with(it));
        let is_same =
            ours["text"].as_str().unwrap().starts_with(mnemonic.get(..2).unwrap_or(mnemonic));
        assert!(
            ours["address"] == **address && (is_same || !is_plain),
            "{ours}: {address} {mnemonic}"
        );
    }
}

#[test]
fn each_line_has_its_cost_with_that_of_inlined_calls() {
    let scratch = recorded("g++");
    let work = listing(&scratch, "unspool.pb.gz --source 'work('");
    let [hot, warm, cold] = ["HOT", "WARM", "COLD"].map(|mark| line(&work["lines"], mark));
    let [hot_cost, warm_cost] = [hot, warm].map(|line| line["own"].as_i64().unwrap());
    assert!(hot_cost > warm_cost && warm_cost > 20 && cold["own"].as_i64() < Some(10), "{work}");
    assert_eq!(
        (sum(&work["lines"]), sum(&hot["inlined"])),
        (work["own"].as_i64().unwrap(), hot_cost)
    );
    assert!(line(&hot["inlined"], "INNER")["function"].as_str().unwrap().starts_with("stir"));
    assert_eq!(work["remarks"], serde_json::json!([]));
    assert_eq!(work["lines"].as_array().unwrap().len(), 5, "the whole function, and no more");

    let main = listing(&scratch, "unspool.pb.gz --source '^main$'");
    assert!(line(&main["lines"], "CALL")["total"].as_i64() >= work["total"].as_i64());
    let text = run(&scratch, "report unspool.pb.gz --source 'work('");
    assert!(
        text.contains("10    seed = stir(seed, 300000); // HOT\n") && text.contains("↳ stir"),
        "{text}"
    );
    assert_ends(
        &scratch,
        "report unspool.pb.gz --source absent",
        2,
        "--source `absent` matches no",
    );
}

#[test]
fn instructions_are_those_of_objdump_and_have_all_the_cost() {
    let scratch = recorded("g++ -no-pie");
    let work = listing(&scratch, "unspool.pb.gz --asm 'work('");
    assert_agrees(&work, &disassembled(&scratch, "objdump", "_Z4workj"));
    assert_eq!(sum(&work["instructions"]), work["own"]);

    let stir = listing(&scratch, "unspool.pb.gz --asm stir");
    let count = |listing: &Value| listing["instructions"].as_array().unwrap().len();
    assert!(count(&stir) < count(&work) && sum(&stir["instructions"]) == stir["own"], "{stir}");
    let main = listing(&scratch, "unspool.pb.gz --asm '^main$'");
    assert!(
        line(&main["instructions"], "<work(unsigned int)>")["total"].as_i64()
            >= work["total"].as_i64()
    );

    scratch.run("mkdir old; mv hot old; g++ -O1 hot.cc -o hot");
    let text = run(&scratch, "report unspool.pb.gz --asm 'work('");
    assert!(text.contains("is missing or was rebuilt") && !text.contains("ret"), "{text}");
    assert_eq!(
        listing(&scratch, "unspool.pb.gz --asm 'work(' --debug-dir old")["instructions"],
        work["instructions"]
    );
}

#[test]
fn arm64_is_disassembled_on_any_machine() {
    let scratch = Scratch::new();
    scratch.build("aarch64-linux-gnu-g++ -O2 -g $W/hot_lines.cc -o hot");
    let expected = disassembled(&scratch, "aarch64-linux-gnu-objdump", "main");
    let id = scratch.run("readelf -n hot | sed -n 's/.*Build ID: //p'");
    let mut profile = Profile::new([Metric::samples()]);
    let module = Some(profile.add_module(scratch.path("hot").to_str().unwrap(), Some(id.trim())));
    let address = u64::from_str_radix(&expected[1].0[2..], 16).ok();
    let frame = profile.add_frame(Frame { module, address, ..Frame::named("main") });
    let stack = profile.add_stack([frame], None);
    profile.add_sample(stack, LabelsId::NONE, &[7]);
    save(&scratch, "a.pb.gz", &profile);
    let main = listing(&scratch, "a.pb.gz --asm main");
    assert_agrees(&main, &expected);
    assert_eq!(main["instructions"][1]["own"], 7);
    assert!(
        line(&main["instructions"], "<work(unsigned int)>")["text"]
            .as_str()
            .unwrap()
            .starts_with("bl 0x")
    );
}

#[test]
fn a_changed_or_missing_file_is_pointed_out() {
    for (compiler, has_checksums) in [("clang++ -gdwarf-5", true), ("g++", false)] {
        let scratch = recorded(compiler);
        let remarks = |flags: &str| {
            listing(&scratch, &format!("unspool.pb.gz --source 'work(' {flags}"))["remarks"]
                .to_string()
        };
        scratch.run("touch -d tomorrow hot.cc");
        assert_eq!(remarks("").contains("has changed since"), !has_checksums, "{compiler}");
        scratch.run("sed -i 1d hot.cc; touch -d yesterday hot.cc");
        assert_eq!(remarks("").contains("checksum differs"), has_checksums, "{compiler}");
        scratch.run("sed -i '5,$d' hot.cc");
        assert!(remarks("").contains("hot.cc is not the file"), "{compiler}");

        scratch.run("rm hot.cc; mkdir moved; cp $W/hot_lines.cc moved/hot.cc");
        assert!(remarks("").contains("hot.cc is missing"));
        assert!(sum(&listing(&scratch, "unspool.pb.gz --source 'work('")["lines"]) > 100);
        let moved =
            format!(r#"["{} is read from moved/hot.cc."]"#, scratch.path("hot.cc").display());
        assert_eq!(remarks("--source-dir moved"), moved);
    }
}

#[test]
fn a_script_has_source_and_its_interpreter_s_time() {
    let scratch = Scratch::new();
    let script = "import time\r\n\r\ndef job():\r\n\twhile time.process_time() < 0.3:\r\n\t\tsum(range(99999))  # \x1b[2J HOT\r\n\treturn 0  # END\r\n\r\njob()\r\n";
    scratch.write("job.py", format!("\u{feff}{script}"));
    run(&scratch, "record --with-source /usr/bin/python3 job.py");
    let job = listing(&scratch, "unspool.pb.gz --source 'job ('");
    assert!(
        line(&job["lines"], "HOT")["total"].as_i64().unwrap() * 10
            > job["total"].as_i64().unwrap() * 8,
        "{job}"
    );
    assert!(line(&job["lines"], "HOT")["own"].as_i64() > Some(20), "{job}");
    assert_eq!(job["lines"][3]["text"], "    return 0  # END");
    assert!(!run(&scratch, "report unspool.pb.gz --source 'job ('").contains('\x1b'));
    assert!(scratch.read("unspool.html").contains("# END"));

    run(&scratch, "report unspool.pb.gz -o plain.html -o copy.json");
    assert!(!(scratch.read("plain.html") + &scratch.read("copy.json")).contains("# END"));
    assert_ends(&scratch, "report unspool.pb.gz --with-source", 2, "needs a page");
}

#[test]
fn a_profile_s_paths_reach_only_the_caller_s_own_plain_files() {
    let scratch = Scratch::new();
    scratch.run(&format!(
        "cp {UNSPOOL} .; chmod 777 .; echo SECRET >roots.py; chmod 600 roots.py; echo OPEN >open.py
         mkfifo pipe.py; truncate -s 1T huge.py; ln -s /dev/zero device.py; ln -s /proc/self/environ proc.py"
    ));
    let names = ["roots", "open", "pipe", "huge", "device", "proc"];
    scratch.write("a.folded", String::from_iter(names.map(|it| format!("f ({it}.py:1) 1\n"))));
    let sudo = "env SUDO_UID=65534 SUDO_GID=65534 KEY=SECRET ./unspool report a.folded";
    let text = scratch.run(&format!("{sudo} --with-source -o a.html --source f"));
    for shown in [&text, &scratch.read("a.html")] {
        assert!(shown.contains("OPEN") && !shown.contains("SECRET"));
    }
    for (name, why) in [
        ("roots", "Permission"),
        ("pipe", "not a regular"),
        ("huge", "it is over 16 MiB"),
        ("device", "not a regular"),
    ] {
        assert!(text.contains(&format!("{name}.py cannot be read: {why}")), "{name}: {text}");
    }
}

#[test]
fn only_the_file_that_is_meant_is_read_and_a_page_names_it() {
    let scratch = Scratch::new();
    scratch.run("mkdir empty other; echo OWN >own.py; echo OTHER >other/own.py; echo OUT >out.py");
    let own = scratch.path("own.py").display().to_string();
    scratch.write("a.folded", format!("f ({own}:1) 1\nf (/nowhere/../out.py:1) 1\n"));
    let source = |flags: &str| run(&scratch, &format!("report a.folded --source f {flags}"));
    let text = source("--sysroot empty");
    assert!(!text.contains("OWN") && text.contains("own.py is missing below --sysroot"), "{text}");
    let text = source("--source-dir other");
    assert!(text.contains("OWN") && !text.contains("OTHER") && !text.contains("OUT"), "{text}");

    let page = "report a.folded --with-source -o a.html --source-dir other";
    assert_ends(&scratch, page, 0, &format!("source from {}", own.replace("/own.py", ": own.py")));
    scratch.run("rm own.py");
    assert_ends(&scratch, page, 0, "the page has source from other: own.py");
    assert!(source("--source-dir other").contains("own.py is read from other/own.py."));
}
