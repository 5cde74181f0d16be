//! A server's URL, which may hold a password or a key, and so is never quoted whole.

use unspool_http::{Origin, Uri};

use crate::environment::decode;
use crate::protocol::Protocol;

#[derive(Clone)]
pub struct Url {
    /// Where requests go. It has no user or password.
    pub request: Uri,
    /// Only the scheme, the host and the port, which are fit to show.
    pub origin: String,
    /// The same, in a form that can be compared.
    pub server: Origin,
    pub login: Option<(String, String)>,
}

impl Url {
    /// Adds the protocol's path, unless `text` has it or `is_exact`. An error says what is wrong.
    pub fn parse(text: &str, protocol: Protocol, is_exact: bool) -> Result<Self, &'static str> {
        let (scheme, rest) = text.split_once("://").unwrap_or_default();
        let scheme = scheme.to_ascii_lowercase();
        if scheme != "http" && scheme != "https" {
            return Err("it does not start with http:// or https://");
        }
        let (authority, rest) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        // A password with a slash in it would be taken for a host or a port, and be shown.
        if rest.contains(['@', '#']) {
            return Err("it has a stray @ or #; percent-encode a password");
        }
        let (login, address) = match authority.rsplit_once('@') {
            Some((login, address)) => (Some(login.split_once(':').unwrap_or((login, ""))), address),
            None => (None, authority),
        };
        let (path, query) = rest.split_at(rest.find('?').unwrap_or(rest.len()));
        let base = path.trim_end_matches('/').trim_end_matches(protocol.path());
        let path = if is_exact { path.to_owned() } else { [base, protocol.path()].concat() };
        let origin = format!("{scheme}://{address}");
        let request: Uri =
            format!("{origin}{path}{query}").parse().map_err(|_| "it is not a well-formed URL")?;
        let host = request.host().filter(|host| !host.is_empty()).ok_or("it has no host")?;
        if host != address && request.port_u16().is_none_or(|port| port == 0) {
            return Err("its port is not a number from 1 to 65535");
        }
        let login = login.map(|(user, password)| (decode(user), decode(password)));
        let server = Origin::of(&request).ok_or("it has no host")?;
        Ok(Self { request, origin, server, login })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_protocol_s_path_is_added_once() {
        let request = |text, exact| Url::parse(text, Protocol::Otlp, exact).unwrap().request;
        for text in ["http://a:1", "HTTP://u:p@a:1/", "http://a:1/v1development/profiles/"] {
            assert_eq!(request(text, false), "http://a:1/v1development/profiles");
        }
        assert_eq!(
            request("https://[::1]/x/?k=v", false),
            "https://[::1]/x/v1development/profiles?k=v"
        );
        assert_eq!(request("http://a/custom", true), "http://a/custom");
    }

    #[test]
    fn a_damaged_url_never_shows_a_login_or_a_path() {
        let sound = format!("https://user:pass%2F@[::1]:4318/{}?key=value", "path/".repeat(30));
        let mut accepted = 0;
        unspool_testkit::damaged_text(&sound, 2000, |text| {
            let Ok(url) = Url::parse(text, Protocol::Otlp, false) else { return };
            assert!(!url.origin.split_once("://").unwrap().1.contains(['@', '/', '?']), "{text}");
            accepted += 1;
        });
        assert!(accepted > 20, "nearly all were refused");
    }

    #[test]
    fn a_bad_url_is_refused() {
        let bad = [
            "",
            "a:4318",
            "grpc://a",
            "http://",
            "http://:1",
            "http://a:x",
            "http://a:",
            "http://a:0",
            "http://a:65536",
            "http://a b",
            "http://u:12/3@a",
            "http://a/#b",
        ];
        for text in bad {
            assert!(Url::parse(text, Protocol::Otlp, false).is_err(), "{text}");
        }
    }
}
