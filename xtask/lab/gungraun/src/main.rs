//! Does its work in a child process, or ends by a signal.

use std::process::Command;

fn main() {
    let words: Vec<_> = std::env::args().collect();
    match words[1].as_str() {
        "parent" => assert!(Command::new(&words[0]).arg("child").status().unwrap().success()),
        "child" => println!("{}", measured::fibonacci(28) + measured::in_thread()),
        _ => {
            println!("{}", measured::fibonacci(28));
            std::process::abort()
        }
    }
}
