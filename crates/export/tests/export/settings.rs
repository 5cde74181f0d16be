//! Headers, tokens, TLS and the variables that set them.

use serde_json::Value;
use unspool_export::Protocol::{self, Otlp, Parca, Pyroscope};
use unspool_export::{Environment, Exporter, Server, ServerFlags};
use unspool_testkit::{Receiver, Scratch};

use crate::example::interval;
use crate::rig::{arrived, await_arrival, export, plan, server_at};

fn configured(protocol: Protocol, variables: &[(&str, &str)]) -> Result<Server, String> {
    let environment = variables.iter().copied().collect();
    let servers = Server::from_environment(&ServerFlags::default(), &environment);
    let position = [Otlp, Pyroscope, Parca].iter().position(|&other| other == protocol).unwrap();
    Ok(servers.map_err(|error| error.to_string())?.remove(position))
}

fn request(receiver: &Receiver, protocol: Protocol, variables: &[(&str, &str)]) -> Value {
    export(plan(&Scratch::new(), [configured(protocol, variables).unwrap()]), [interval(0)]);
    receiver.requests().pop().unwrap()
}

#[test]
fn the_most_specific_variable_counts_and_reaches_only_its_own_server() {
    let receiver = Receiver::new();
    let (base, exact) = (format!("{}/base/", receiver.url), format!("{}/exact", receiver.url));
    let with_login = receiver.url.replace("//", "//user:p%40ss@");
    let variables = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &*base),
        ("OTEL_EXPORTER_OTLP_HEADERS", "api-key = a%20b=, x-general=1"),
        ("OTEL_EXPORTER_OTLP_PROFILES_ENDPOINT", &exact),
        ("OTEL_EXPORTER_OTLP_PROFILES_HEADERS", "api-key=c"),
        ("OTEL_EXPORTER_OTLP_PROFILES_COMPRESSION", "none"),
        ("UNSPOOL_PYROSCOPE_ENDPOINT", &with_login),
        ("UNSPOOL_PARCA_ENDPOINT", &receiver.url),
        ("UNSPOOL_PARCA_TOKEN", "t0ken"),
    ];
    let seen = |protocol, variables: &[_]| {
        let request = request(&receiver, protocol, variables);
        let names = ["api-key", "x-general", "content-encoding", "authorization"];
        let values = names.map(|name| request["headers"][name].as_str().unwrap_or("-"));
        format!("{} {}", request["path"].as_str().unwrap(), values.join(" "))
    };
    assert_eq!(seen(Otlp, &variables[..2]), "/base/v1development/profiles a b= 1 gzip -");
    assert_eq!(seen(Otlp, &variables), "/exact c - - -");
    assert!(seen(Pyroscope, &variables).ends_with("/Push - - - Basic dXNlcjpwQHNz"));
    assert!(seen(Parca, &variables).ends_with("/WriteRaw - - - Bearer t0ken"));
}

#[test]
fn files_of_tokens_and_headers_are_read_anew_for_each_request() {
    let (scratch, receiver) = (Scratch::new(), Receiver::new());
    scratch.write("token", "first\n");
    scratch.write("headers", "\u{feff}# The tenant.\n\nX-Scope-OrgID: red\r\nx-a=file\n");
    let flags = ServerFlags {
        headers: vec!["X-A: flag".into()],
        token_files: vec![scratch.path("token").into()],
        header_files: vec![scratch.path("headers").into()],
        ..ServerFlags::default()
    };
    let servers =
        Server::from_flags(&[(Pyroscope, &receiver.url)], &flags, &Environment::default());
    let exporter = Exporter::start(plan(&scratch, servers.unwrap())).unwrap();
    for (number, token, expected) in [(0, "first", "first"), (1, "next", "next"), (2, "", "next")] {
        scratch.write("token", token);
        exporter.submit(interval(number));
        let headers = &receiver.await_requests(number as usize + 1)[number as usize]["headers"];
        assert_eq!(headers["authorization"], format!("Bearer {expected}"));
        assert_eq!([&headers["x-scope-orgid"], &headers["x-a"]], ["red", "flag"]);
    }
}

#[test]
fn a_request_goes_through_the_proxy_for_its_scheme() {
    let proxy = Receiver::new();
    let with_login = proxy.url.replace("//", "//user:pass@");
    let variables = [("http_proxy", &*with_login), ("HTTPS_PROXY", "http://127.0.0.1:1")];
    let server = server_at(Otlp, "http://profiles.invalid:4318", &variables);
    export(plan(&Scratch::new(), [server]), [interval(0)]);
    assert_eq!(proxy.requests()[0]["tunnel"], "profiles.invalid:4318 Basic dXNlcjpwYXNz");
    assert_eq!(arrived(&proxy), [0]);
}

#[test]
fn a_bad_setting_is_named_and_its_value_is_not() {
    for (name, value) in [
        ("ENDPOINT", "http://user:s3cret/x@127.0.0.1"),
        ("ENDPOINT", "user:s3cret@127.0.0.1"),
        ("HEADERS", "a=1,s3cret"),
        ("HEADERS", "Bearer s3cret=="),
        ("HEADERS", "a=s3cret%0d%0ab: c"),
        ("HEADERS", "content-length=1"),
        ("TOKEN", "s3cret\nmore"),
        ("PROTOCOL", "http/json"),
        ("TIMEOUT", "10s"),
        ("COMPRESSION", "zstd"),
    ] {
        let name = format!("OTEL_EXPORTER_OTLP_{name}");
        let variables = [("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:1"), (&name, value)];
        let error = configured(Otlp, &variables).err().unwrap_or_else(|| panic!("{value}"));
        assert!(error.contains(&name) && !error.contains("s3cret"), "{error}");
    }
}

/// `ca.crt` signs `server.pem` and `client.pem`, which hold their keys. `other.crt` signs nothing.
fn certificates() -> Scratch {
    let scratch = Scratch::new();
    scratch.run(
        "make() { name=$1; shift
           openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=$name \
             -keyout $name.key -out $name.crt \"$@\" && cat $name.crt $name.key >$name.pem; }
         leaf='-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE'
         make ca && make other && make client $leaf &&
         make server $leaf -addext subjectAltName=IP:127.0.0.1",
    );
    scratch
}

#[test]
fn tls_checks_the_server_shows_the_client_and_takes_up_new_files() {
    check_tls("http/protobuf", Receiver::with_tls);
    check_tls("grpc", Receiver::grpc);
}

fn check_tls(transport: &str, start: fn(&str) -> Receiver) {
    let scratch = certificates();
    let path = |name: &str| scratch.path(name).display().to_string();
    let receiver = start(&format!("{} {}", path("server.pem"), path("ca.crt")));
    let server = |files: [&str; 3]| {
        let files = files.map(|name| if name.is_empty() { String::new() } else { path(name) });
        let variables = [
            ("OTEL_EXPORTER_OTLP_ENDPOINT", &*receiver.url),
            ("OTEL_EXPORTER_OTLP_PROTOCOL", transport),
            ("OTEL_EXPORTER_OTLP_CERTIFICATE", &files[0]),
            ("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", &files[1]),
            ("OTEL_EXPORTER_OTLP_CLIENT_KEY", &files[2]),
        ];
        configured(Otlp, &variables)
    };
    for distrusted in [["", "client.pem", ""], ["other.crt", "client.pem", ""], ["ca.crt", "", ""]]
    {
        export(plan(&scratch, [server(distrusted).unwrap()]), [interval(0)]);
        assert_eq!(arrived(&receiver), [0; 0], "{distrusted:?}");
    }
    scratch.run("cp other.crt trusted.crt");
    let renewed = server(["trusted.crt", "client.crt", "client.key"]).unwrap();
    let _exporter = Exporter::start(plan(&scratch, [renewed])).unwrap();
    scratch.run("cp ca.crt trusted.crt");
    await_arrival(&receiver, &[0, 0, 0]);

    for (files, expected) in [
        (["missing", "", ""], "cannot read"),
        (["ca.key", "", ""], "holds no certificate"),
        (["", "client.crt", ""], "holds no unencrypted private key"),
        (["", "client.crt", "other.key"], "cannot use the key"),
        (["", "", "client.key"], "needs its certificate"),
    ] {
        let error = server(files).err().unwrap();
        assert!(error.contains(expected), "{error}");
    }
}
