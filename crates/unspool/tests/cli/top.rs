//! `unspool top`, in tmux as a real terminal emulator, and into a pipe. These tests need root.

use unspool_testkit::{Scratch, eventually};

use crate::UNSPOOL;
use crate::agent::workload;
use crate::record::{built, metric};

const FAST: &str = "--interval 200ms -F 499";

/// A shell in a terminal.
struct Screen<'a>(&'a Scratch);

impl<'a> Screen<'a> {
    fn new(scratch: &'a Scratch) -> Self {
        let screen = Self(scratch);
        screen.tmux("new-session -d -x 100 -y 20 env PS1='$ ' sh -im >/dev/null 2>&1");
        screen.run("stty -g >before; echo untouched$?");
        screen.until("untouched0");
        screen
    }

    fn tmux(&self, command: &str) -> String {
        self.0.run(&format!("tmux -u -f /dev/null -S socket {command}"))
    }

    fn run(&self, line: &str) {
        self.press(&format!("'{line}' Enter"));
    }

    fn press(&self, keys: &str) {
        self.tmux(&format!("send-keys {keys}"));
    }

    /// The screen, once it has `text`.
    #[track_caller]
    fn until(&self, text: &str) -> String {
        eventually(text, || Some(self.tmux("capture-pane -p")).filter(|it| it.contains(text)))
    }

    #[track_caller]
    fn assert_restored(&self) {
        let modes = "display -p '#{alternate_on} #{cursor_flag} #{wrap_flag}'";
        eventually("the first screen", || (self.tmux(modes) == "0 1 1\n").then_some(()));
        let device = self.tmux("display -p '#{pane_tty}'");
        let settings = || self.0.run(&format!("stty -g -F {device}"));
        eventually("the old settings", || (settings() == self.0.read("before")).then_some(()));
    }
}

impl Drop for Screen<'_> {
    fn drop(&mut self) {
        self.0.try_run("tmux -S socket kill-server");
    }
}

fn functions(screen: &str) -> Vec<&str> {
    let rows = screen.lines().skip(3).take_while(|row| row.contains('%'));
    rows.filter_map(|row| row.rsplit(' ').next()).collect()
}

#[test]
fn keys_sort_filter_show_callers_pause_and_save() {
    let (scratch, shapes) = workload();
    let screen = Screen::new(&scratch);
    screen.run(&format!("{UNSPOOL} top {FAST} -p {}; echo status$?", shapes.pid()));
    screen.until("  outer");
    screen.press("p");
    let paused = screen.until("paused, by own cost");
    assert_eq!(functions(&paused)[0], "spin", "{paused}");

    screen.press("Enter");
    assert_eq!(functions(&screen.until("callers of spin")), ["inner"]);
    screen.press("Enter");
    assert_eq!(functions(&screen.until("callers of inner")), ["outer"]);
    screen.press("Left Left t / ER Enter");
    let filtered = screen.until("by total cost, filter: ER\n");
    let names = functions(&filtered);
    assert!(names.contains(&"outer") && names.iter().all(|it| it.contains("er")), "{filtered}");

    screen.press("s");
    screen.until("wrote unspool.html and unspool.pb.gz");
    scratch.run("mv unspool.pb.gz out.pb.gz");
    let seen = paused.split(' ').next().unwrap().replace(',', "");
    assert_eq!(metric(&scratch, "samples").total().to_string(), seen);

    screen.tmux("resize-window -x 40 -y 6");
    eventually("a small screen", || {
        screen.until("o own").ends_with("Enter callers\n").then_some(())
    });
    screen.press("q");
    screen.until("status0");
    screen.assert_restored();
}

#[test]
fn the_terminal_is_restored_however_it_ends() {
    let (scratch, shapes) = workload();
    let screen = Screen::new(&scratch);
    scratch.write("top", format!("echo $$ >pid; exec {UNSPOOL} top {FAST} -p {}", shapes.pid()));
    for ending in ["C-c", "TERM", "KILL", "C-z"] {
        screen.run("clear; sh top");
        screen.until("q quit");
        screen.until("  spin");
        match ending.starts_with("C-") {
            true => screen.press(ending),
            false => drop(scratch.run(&format!("kill -{ending} $(cat pid)"))),
        }
        screen.assert_restored();
        // After SIGKILL, the shell can prompt before the other screen has been left.
        screen.press("Enter");
        screen.until("$");
    }
    screen.run("fg");
    screen.until("q quit");
    screen.press("q");
    screen.assert_restored();
}

#[test]
fn a_commands_output_comes_afterwards_and_quitting_ends_it() {
    let scratch = built("gcc", "shapes");
    let screen = Screen::new(&scratch);
    scratch
        .write("work", "echo to $((6 * 7)); echo from $((6 * 8)) >&2; exec ./shapes plain 600000");
    screen.run(&format!("clear; {UNSPOOL} top {FAST} sh work; echo status$?"));
    assert!(!screen.until("  spin").contains("to 42"));
    screen.press("q");
    screen.until("to 42\nfrom 48\nstatus0");
}

#[test]
fn a_pipe_gets_plain_tables_with_a_scripts_functions() {
    let scratch = Scratch::new();
    scratch.write("busy.py", "import sys, time\ndef busy():\n    while time.process_time() < 1: sum(range(9999))\nbusy()\nsys.exit(3)");
    let output = scratch.try_run(&format!(
        "{UNSPOOL} top {FAST} --total -n 50 -o out.pb.gz /usr/bin/python3 busy.py"
    ));
    let tables = String::from_utf8_lossy(&output.stdout);
    assert_eq!(output.status.code(), Some(3), "{output:?}");
    assert!(tables.matches("  function\n").count() > 1 && !tables.contains('\x1b'), "{tables}");
    assert!(
        tables.contains("busy (") && metric(&scratch, "samples").with("busy*").total() > 100,
        "{tables}"
    );
}

#[test]
fn it_ends_when_its_reader_does() {
    let (scratch, shapes) = workload();
    let line = scratch.run(&format!("{UNSPOOL} top {FAST} -p {} | head -1", shapes.pid()));
    assert!(
        line.contains(" samples in ") && line.ends_with(&format!(": process {}\n", shapes.pid())),
        "{line}"
    );
}

#[test]
fn last_words_are_shown_and_a_survivor_writes_to_the_terminal() {
    let scratch = Scratch::new();
    let screen = Screen::new(&scratch);
    scratch.write(
        "work",
        "(until [ -e go ]; do sleep 0.1; done; echo survivor $((6 * 9))) &
         trap 'echo farewell $((6 * 7)); exit' TERM; seq 300000; touch ready; wait",
    );
    screen.run(&format!("clear; {UNSPOOL} top {FAST} sh work; echo status$?"));
    eventually("the output", || scratch.path("ready").exists().then_some(()));
    screen.press("q");
    screen.until("299999\n300000\nfarewell 42\nstatus0");
    scratch.write("go", "");
    screen.until("survivor 54");
}

#[test]
fn the_last_table_has_what_a_command_leaked_and_says_that_sizes_are_estimates() {
    let scratch = Scratch::new();
    scratch.build("gcc -O2 $W/alloc/resizes.c -o resizes");
    let tables = scratch.run(&format!("{UNSPOOL} top --alloc ./resizes"));
    let last = tables.rsplit_once("320.00 MiB inuse_space").expect(&tables).1;
    assert!(last.contains("sizes are estimates") && last.contains("still_there"), "{tables}");
}
