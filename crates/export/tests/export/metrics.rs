//! The listener for metrics.

use std::io::{Read, Write};
use std::net::TcpStream;

use unspool_export::{Exporter, Plan};
use unspool_testkit::{Receiver, Scratch};

use crate::rig::{plan, serve_metrics};

#[test]
fn a_silent_or_confused_client_holds_up_no_scrape() {
    let scratch = Scratch::new();
    let folders = vec![scratch.path("a \"name\" with \\ and\na second line")];
    let exporter = Exporter::start(Plan { folders, ..plan(&scratch, []) }).unwrap();
    let address = serve_metrics(&exporter);
    let silent = TcpStream::connect(&address).unwrap();
    let endless = "x".repeat(20 << 10);
    for (request, expected) in [
        ("GET /metrics?a=b HTTP/1.1\r\n\r\n", "HTTP/1.1 200 OK"),
        ("POST /metrics HTTP/1.1\r\n\r\n", "HTTP/1.1 405 Method Not Allowed"),
        ("GET / HTTP/1.1\r\n\r\n", "HTTP/1.1 404 Not Found"),
        (&endless, ""),
    ] {
        let (mut client, mut answer) = (TcpStream::connect(&address).unwrap(), String::new());
        let _ = client.write_all(request.as_bytes()).map(|()| client.read_to_string(&mut answer));
        assert_eq!(answer.lines().next().unwrap_or_default(), expected);
    }
    assert_eq!(Receiver::scrape(&address)["unspool_export_profiles_total dir"], 0.0);
    silent.set_nonblocking(true).unwrap();
    assert!(silent.peek(&mut [0]).is_err(), "the others waited until it was dropped");
}
