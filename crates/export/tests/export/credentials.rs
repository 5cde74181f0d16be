//! Which server gets a credential.

use unspool_export::Protocol::{self, Otlp, OtlpGrpc, Pyroscope};
use unspool_export::{Server, ServerFlags};
use unspool_testkit::{Receiver, Scratch};

use crate::example::interval;
use crate::rig::{export, plan};

/// Two receivers, whose URLs are written `$A` and `$B`.
struct Pair([Receiver; 2]);

impl Pair {
    fn new() -> Self {
        Self([Receiver::new(), Receiver::new()])
    }

    /// Sends a profile, and returns the keys and tokens that each receiver saw, or the error.
    /// `variables` and `headers` are separated by spaces.
    fn outcome(&self, named: &[(Protocol, &str)], variables: &str, headers: &str) -> String {
        let fill = |text: &str| text.replace("$A", &self.0[0].url).replace("$B", &self.0[1].url);
        let variables = fill(variables).replace("OTEL_", "OTEL_EXPORTER_OTLP_");
        let environment = variables.split(' ').filter_map(|it| it.split_once('=')).collect();
        let headers = fill(headers).split_whitespace().map(Into::into).collect();
        let flags = ServerFlags { headers, ..ServerFlags::default() };
        let urls: Vec<_> = named.iter().map(|(_, url)| fill(url)).collect();
        let named: Vec<_> = named.iter().zip(&urls).map(|(it, url)| (it.0, &**url)).collect();
        let servers = match &named[..] {
            [] => Server::from_environment(&flags, &environment),
            named => Server::from_flags(named, &flags, &environment),
        };
        let before = self.0.each_ref().map(|receiver| receiver.requests().len());
        match servers {
            Ok(servers) => export(plan(&Scratch::new(), servers), [interval(0)]),
            Err(error) => return error.to_string(),
        };
        let seen = self.0.iter().zip(before).map(|(receiver, before)| {
            let Some(request) = receiver.requests().split_off(before).pop() else {
                return "unused".to_owned();
            };
            let value = |name: &str| request["headers"][name].as_str();
            value("key").or(value("authorization")).unwrap_or("none").to_owned()
        });
        seen.collect::<Vec<_>>().join(", ")
    }
}

#[test]
fn a_variable_s_credential_goes_only_to_the_endpoint_beside_it() {
    let pair = Pair::new();
    let (b, both) = (&[(Otlp, "$B")][..], &[(Otlp, "$A/x"), (Otlp, "$B")][..]);
    for (named, variables, expected) in [
        (b, "OTEL_ENDPOINT=$A OTEL_HEADERS=key=a", "unused, none"),
        (b, "OTEL_ENDPOINT=otel:4317 OTEL_HEADERS=key=a", "unused, none"),
        (b, "OTEL_TRACES_ENDPOINT=$A OTEL_HEADERS=key=a", "unused, none"),
        (b, "OTEL_ENDPOINT=$A OTEL_PROFILES_HEADERS=key=a", "unused, none"),
        (b, "OTEL_ENDPOINT=$A OTEL_HEADERS=key=a UNSPOOL_OTLP_HEADERS=key=b", "unused, b"),
        (b, "OTEL_HEADERS=key=b", "unused, b"),
        (both, "OTEL_ENDPOINT=$A OTEL_HEADERS=key=a", "a, none"),
        (both, "UNSPOOL_OTLP_ENDPOINT=$B UNSPOOL_OTLP_TOKEN=b", "none, Bearer b"),
        (&[], "OTEL_PROFILES_ENDPOINT=$A OTEL_HEADERS=key=a", "a, unused"),
        (&[], "OTEL_ENDPOINT=$A UNSPOOL_OTLP_ENDPOINT=$B UNSPOOL_OTLP_TOKEN=b", "none, unused"),
        (&[], "OTEL_ENDPOINT=$A UNSPOOL_OTLP_TOKEN=b", "it is not clear which server UNSPOOL_"),
        (&[], "UNSPOOL_OTLP_ENDPOINT=$A OTEL_HEADERS=key=b", "it is not clear which server OTEL_"),
        (both, "UNSPOOL_OTLP_TOKEN=b", "it is not clear which server UNSPOOL_OTLP_TOKEN"),
        (&[(Otlp, "$A"), (OtlpGrpc, "$B")], "OTEL_HEADERS=key=a", "it is not clear which server"),
        (both, "OTEL_CLIENT_CERTIFICATE=me.pem", "it is not clear which server OTEL_"),
    ] {
        let outcome = pair.outcome(named, variables, "");
        assert!(outcome.starts_with(expected), "{variables}: {outcome}");
    }
}

#[test]
fn with_several_servers_a_flag_s_credential_names_its_own() {
    let pair = Pair::new();
    let both = &[(Otlp, "$A"), (Pyroscope, "$B")][..];
    for (named, headers, expected) in [
        (both, "key:a", "there are several servers, so say which one --header is for"),
        (both, "$B=key:b=", "none, b="),
        (both, "$A/=key:a $B=key=b", "a, b"),
        (both, "http://127.0.0.1:1=key:a", "the URL in --header number 1 is none of the servers"),
        (&[(Otlp, "$A"), (Pyroscope, "$A")], "key:a", "a, unused"),
    ] {
        let outcome = pair.outcome(named, "", headers);
        assert!(outcome.starts_with(expected), "{headers}: {outcome}");
    }
    let outcome = pair.outcome(&[], "OTEL_ENDPOINT=$A UNSPOOL_PARCA_ENDPOINT=$B", "key:a");
    assert!(outcome.starts_with("there are several servers"), "{outcome}");
}
