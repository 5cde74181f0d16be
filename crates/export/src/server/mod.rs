//! A server: its settings, from flags and the environment, and the requests to it.

mod client;
mod flags;
mod transport;
mod url;
mod variables;

use std::path::PathBuf;
use std::time::Duration;

use unspool_http::headers::Source;
use unspool_http::{Proxies, TlsFiles};

pub(crate) use self::client::Reply;
use self::client::{Client, Settings};
pub use self::flags::ServerFlags;
use self::url::Url;
use self::variables::{Claimant, OTEL_PROFILES, Variables, families};
use crate::environment::{Environment, pairs};
use crate::error::{Result, error};
use crate::protocol::{Body, Protocol};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

/// A server whose settings have been checked. Nothing has contacted it yet.
pub struct Server {
    pub(crate) protocol: Protocol,
    client: Client,
}

/// A server's URL, and the flag or the variable that gave it.
struct Address {
    protocol: Protocol,
    url: Url,
    given_by: String,
}

impl Server {
    /// The servers at `urls`, which each protocol's flag gave.
    pub fn from_flags(
        urls: &[(Protocol, &str)],
        flags: &ServerFlags,
        environment: &Environment,
    ) -> Result<Vec<Self>> {
        let address = |&(protocol, url): &(Protocol, _)| {
            Address::parse(protocol, url, format!("--{}", protocol.name()))
        };
        Self::at(&urls.iter().map(address).collect::<Result<Vec<_>>>()?, flags, environment)
    }

    /// The servers that the environment names: at most one each for OTLP, Pyroscope and Parca.
    pub fn from_environment(flags: &ServerFlags, environment: &Environment) -> Result<Vec<Self>> {
        let mut addresses = Vec::new();
        for protocol in [Protocol::Otlp, Protocol::Pyroscope, Protocol::Parca] {
            let variables = Variables { protocol, environment };
            let mut endpoints = variables.all("ENDPOINT");
            let Some((variable, url)) = endpoints.next() else { continue };
            if let Some((own, _)) = endpoints.find(|(name, _)| name.starts_with("UNSPOOL")) {
                tracing::warn!("ignoring {own}, since {variable} comes first");
            }
            let variables = variables.with_transport(&variable)?;
            let url = variables.with_scheme(&(variable.clone(), url));
            addresses.push(Address::parse(variables.protocol, &url, variable)?);
        }
        Self::at(&addresses, flags, environment)
    }

    fn at(all: &[Address], flags: &ServerFlags, environment: &Environment) -> Result<Vec<Self>> {
        let server = |address: &Address| {
            let client = Client::new(address.settings(all, flags, environment)?)?;
            Ok(Self { protocol: address.protocol, client })
        };
        all.iter().map(server).collect()
    }

    /// Its scheme, host and port.
    pub fn origin(&self) -> &str {
        &self.client.settings.url.origin
    }

    /// Tells it from any other server, and gives away no secret.
    pub(crate) fn identity(&self) -> String {
        let Url { request, login, .. } = &self.client.settings.url;
        let user = login.as_ref().filter(|login| !login.1.is_empty()).map_or("", |login| &login.0);
        let place = format!("{} {} {user}", self.origin(), request.path());
        format!("{}-{:08x}", self.protocol.name(), crc32fast::hash(place.as_bytes()))
    }

    pub(crate) fn post(&mut self, body: Body) -> Reply {
        self.client.post(body)
    }
}

impl Address {
    fn parse(protocol: Protocol, url: &str, given_by: String) -> Result<Self> {
        let is_exact = protocol == Protocol::Otlp && given_by.starts_with(OTEL_PROFILES);
        let url = Url::parse(url, protocol, is_exact).map_err(|why| {
            let port = protocol.usual_port();
            error!("bad URL in {given_by}: {why}; expected one such as http://localhost:{port}")
        })?;
        Ok(Self { protocol, url, given_by })
    }

    /// Its settings as one of `all` servers. A flag outranks a variable.
    fn settings(
        &self,
        all: &[Self],
        flags: &ServerFlags,
        environment: &Environment,
    ) -> Result<Settings> {
        let Self { protocol, url, given_by } = self;
        let origins: Vec<_> = all.iter().map(|other| &other.url.server).collect();
        let flags = flags.for_server(&url.server, &origins)?;
        let variables = Variables { protocol: *protocol, environment };
        let is_rival = |other: &Self| {
            families(other.protocol) == families(*protocol) && other.url.server != url.server
        };
        let is_from_flag = given_by.starts_with("--");
        let claimant = Claimant { url, is_from_flag, is_alone: !all.iter().any(is_rival) };

        let file = |flag: Option<PathBuf>, ending| match flag {
            Some(path) => Ok(Some(path)),
            None => variables.credential(ending, &claimant).map(|it| it.map(|it| it.1.into())),
        };
        let tls = TlsFiles {
            authorities: file(flags.ca_cert, "CERTIFICATE")?,
            certificate: file(flags.client_cert, "CLIENT_CERTIFICATE")?,
            key: file(flags.client_key, "CLIENT_KEY")?,
        };
        let mut headers = header_sources(variables, &claimant)?;
        headers.extend(flags.headers);
        headers.extend(url.login.as_ref().map(|login| Source::basic(given_by.clone(), login)));

        let timeout = variables.all("TIMEOUT").next();
        let timeout = match timeout.map(|(name, value)| (name, value.parse::<u32>())) {
            None => Some(DEFAULT_TIMEOUT),
            Some((_, Ok(0))) => None,
            Some((_, Ok(milliseconds))) => Some(Duration::from_millis(milliseconds.into())),
            Some((name, Err(_))) => return Err(error!("{name} is not a number of milliseconds")),
        };
        let gzip = match variables.all("COMPRESSION").next() {
            // The others' profiles are compressed already.
            _ if !protocol.is_otlp() => false,
            None | Some((_, "gzip")) => true,
            Some((_, "none")) => false,
            Some((name, _)) => return Err(error!("{name} must be gzip or none")),
        };
        let proxies = Proxies::new(|name| environment.get(name).map(str::to_owned));
        Ok(Settings { protocol: *protocol, url: url.clone(), headers, tls, proxies, timeout, gzip })
    }
}

fn header_sources(variables: Variables<'_>, server: &Claimant<'_>) -> Result<Vec<Source>> {
    let setting = |ending| variables.credential(ending, server);
    let mut sources = Vec::new();
    if let Some((variable, list)) = setting("HEADERS")? {
        for ((name, value), position) in pairs(&variable, list)?.into_iter().zip(1..) {
            let origin = format!("entry {position} of {variable}");
            sources.push(Source::Header { origin, name, value });
        }
    }
    sources.extend(setting("HEADER_FILE")?.map(|(_, path)| Source::HeaderFile(path.into())));
    sources.extend(setting("TOKEN")?.map(|(variable, token)| Source::bearer(variable, token)));
    sources.extend(setting("TOKEN_FILE")?.map(|(_, path)| Source::TokenFile(path.into())));
    Ok(sources)
}
