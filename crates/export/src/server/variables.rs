//! A server's settings in the environment, and which server each is for.
//!
//! Variables come in families, such as `OTEL_EXPORTER_OTLP_*`. A family's credentials were set for
//! the endpoint in that family, often by someone who knew nothing of unspool.

use unspool_http::Origin;

use super::url::Url;
use crate::environment::Environment;
use crate::error::{Result, error};
use crate::protocol::Protocol;

/// OpenTelemetry's family for every signal. Its credentials are for each signal's own endpoint too.
const OTEL: &str = "OTEL_EXPORTER_OTLP";
const OTEL_SIGNALS: [&str; 4] = ["PROFILES", "TRACES", "METRICS", "LOGS"];
/// The one family that takes a URL as it stands.
pub const OTEL_PROFILES: &str = "OTEL_EXPORTER_OTLP_PROFILES";

/// A variable's name and its value.
pub type Setting<'a> = (String, &'a str);

/// The most specific first.
pub fn families(protocol: Protocol) -> &'static [&'static str] {
    match protocol {
        Protocol::Otlp | Protocol::OtlpGrpc => &[OTEL_PROFILES, OTEL, "UNSPOOL_OTLP"],
        Protocol::Pyroscope => &["UNSPOOL_PYROSCOPE"],
        Protocol::Parca => &["UNSPOOL_PARCA"],
    }
}

/// The variables of one protocol.
#[derive(Clone, Copy)]
pub struct Variables<'a> {
    pub protocol: Protocol,
    pub environment: &'a Environment,
}

/// A server, and what it takes to tell which credentials are its own.
pub struct Claimant<'a> {
    pub url: &'a Url,
    /// Whether a flag named it, and not a variable.
    pub is_from_flag: bool,
    /// Whether there is no other server that reads the same variables.
    pub is_alone: bool,
}

impl<'a> Variables<'a> {
    /// The variables that end in `ending`, the most specific first.
    pub fn all(self, ending: &str) -> impl Iterator<Item = Setting<'a>> {
        families(self.protocol).iter().filter_map(move |family| self.get(family, ending))
    }

    /// The same variables, for the transport that they ask for with the `endpoint` of this name.
    pub fn with_transport(self, endpoint: &str) -> Result<Self> {
        match self.beside(endpoint, "PROTOCOL").filter(|_| self.protocol.is_otlp()) {
            None | Some((_, "http/protobuf")) => Ok(self),
            Some((_, "grpc")) => Ok(Self { protocol: Protocol::OtlpGrpc, ..self }),
            Some((name, _)) => Err(error!("{name} must be http/protobuf or grpc")),
        }
    }

    /// The URL that an `ENDPOINT` means. For gRPC, OpenTelemetry allows a bare `HOST:PORT`.
    pub fn with_scheme(self, (name, endpoint): &Setting<'_>) -> String {
        if self.protocol != Protocol::OtlpGrpc || endpoint.contains("://") {
            return (*endpoint).to_owned();
        }
        let insecure = self.beside(name, "INSECURE");
        let is_plain = insecure.is_some_and(|(_, value)| value.eq_ignore_ascii_case("true"));
        format!("{}://{endpoint}", if is_plain { "http" } else { "https" })
    }

    /// The most specific variable that ends in `ending` and was set for this server.
    pub fn credential(self, ending: &str, server: &Claimant<'_>) -> Result<Option<Setting<'a>>> {
        let mut withheld = None;
        for family in families(self.protocol) {
            let Some((name, value)) = self.get(family, ending) else { continue };
            let endpoints = self.endpoints(family);
            let is_own = |endpoint: &Setting<'_>| {
                Origin::parse(&self.with_scheme(endpoint))
                    .is_some_and(|origin| origin == server.url.server)
            };
            match endpoints.first() {
                Some(_) if endpoints.iter().any(is_own) => return Ok(Some((name, value))),
                Some((endpoint, _)) => withheld = withheld.or(Some((name, endpoint.clone()))),
                // Whom to trust is no secret, so that may be meant for several servers.
                None if ending == "CERTIFICATE" || (server.is_from_flag && server.is_alone) => {
                    return Ok(Some((name, value)));
                }
                None => {
                    return Err(error!(
                        "it is not clear which server {name} is for; \
                         set {family}_ENDPOINT to that server's URL, or unset it"
                    ));
                }
            }
        }
        if let Some((name, endpoint)) = withheld.filter(|_| server.is_alone) {
            let origin = &server.url.origin;
            tracing::warn!(
                "{name} is not used for {origin}, since {endpoint} names another server"
            );
        }
        Ok(None)
    }

    /// The variable that says how to reach the `endpoint` of this name. OpenTelemetry's were set
    /// for its own endpoints, and must not turn off TLS for unspool's.
    fn beside(self, endpoint: &str, ending: &str) -> Option<Setting<'a>> {
        self.all(ending).find(|(name, _)| name.starts_with(OTEL) == endpoint.starts_with(OTEL))
    }

    /// The URLs for which the credentials of `family` were set.
    fn endpoints(self, family: &str) -> Vec<Setting<'a>> {
        let own = self.get(family, "ENDPOINT");
        match family {
            OTEL_PROFILES => own.or_else(|| self.get(OTEL, "ENDPOINT")).into_iter().collect(),
            OTEL => {
                let of_signal = |signal| self.get(OTEL, &format!("{signal}_ENDPOINT"));
                own.into_iter().chain(OTEL_SIGNALS.iter().filter_map(of_signal)).collect()
            }
            _ => own.into_iter().collect(),
        }
    }

    fn get(self, family: &str, ending: &str) -> Option<Setting<'a>> {
        let name = format!("{family}_{ending}");
        self.environment.get(&name).map(|value| (name, value))
    }
}
