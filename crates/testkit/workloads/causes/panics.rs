//! Panics with a constant message, or with one that is formatted.

fn main() {
    let arguments: Vec<_> = std::env::args().collect();
    match &*arguments[1] {
        "constant" => panic!("the queue is closed"),
        "index" => println!("{}", arguments[arguments.len() + 5]),
        other => panic!("no handler for {other:?}"),
    }
}
