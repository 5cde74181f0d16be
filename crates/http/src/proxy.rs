//! Which proxy the environment chooses for a server.

use std::net::Ipv6Addr;

use proxyvars::NoProxy;
use ureq::{Proxy, ProxyProtocol};

use crate::error::{Result, error};
use crate::origin::Origin;

/// The values of `HTTP_PROXY`, `HTTPS_PROXY`, `ALL_PROXY` and `NO_PROXY`. The default has none.
#[derive(Clone, Default)]
pub struct Proxies {
    http: Option<Setting>,
    https: Option<Setting>,
    exceptions: String,
}

/// A variable's name and its value.
type Setting = (String, String);

/// A proxy's URL may hold a password.
impl std::fmt::Debug for Proxies {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Proxies").finish_non_exhaustive()
    }
}

impl Proxies {
    /// Reads the variables through `variable`. A name in lower case comes before one in capitals.
    pub fn new(variable: impl Fn(&str) -> Option<String>) -> Self {
        let read = |name: &str| {
            [name.to_lowercase(), name.to_owned()].into_iter().find_map(|name| {
                let value = variable(&name)?.trim().to_owned();
                (!value.is_empty()).then_some((name, value))
            })
        };
        // The library compares hosts as they are written, and wants IPv6 addresses in brackets.
        let spell = |entry: &str| match entry.trim().parse::<Ipv6Addr>() {
            Ok(address) => format!("[{address}],"),
            Err(_) => format!("{},", entry.to_lowercase()),
        };
        Self {
            http: read("HTTP_PROXY").or_else(|| read("ALL_PROXY")),
            https: read("HTTPS_PROXY").or_else(|| read("ALL_PROXY")),
            exceptions: read("NO_PROXY").unwrap_or_default().1.split(',').map(spell).collect(),
        }
    }

    /// Fails if the proxy for `server` cannot be used. Going around it would be against the wish
    /// of whoever set it.
    pub fn check(&self, server: &Origin) -> Result<()> {
        self.choose(server).map(drop)
    }

    pub(crate) fn choose(&self, server: &Origin) -> Result<Option<Proxy>> {
        let Some((name, url)) = (if server.is_tls { &self.https } else { &self.http }) else {
            return Ok(None);
        };
        if server.is_loopback() || NoProxy::from(&*self.exceptions).matches(&server.url()) {
            return Ok(None);
        }
        match Proxy::new(url) {
            Ok(proxy) if matches!(proxy.protocol(), ProxyProtocol::Http | ProxyProtocol::Https) => {
                Ok(Some(proxy))
            }
            _ => Err(error!(
                "{name} is not the URL of an HTTP or HTTPS proxy; \
                 change it, or add the server to NO_PROXY"
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The host of the proxy for `url`, or `direct`.
    fn route(variables: &[(&str, &str)], url: &str) -> String {
        let variable = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.into());
        match Proxies::new(variable).choose(&Origin::parse(url).unwrap()) {
            Ok(proxy) => proxy.map_or("direct".to_owned(), |proxy| proxy.host().to_owned()),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn each_scheme_has_its_own_proxy() {
        let routes = |variables: &[_]| ["http://a", "https://a"].map(|url| route(variables, url));
        assert_eq!(routes(&[("HTTPS_PROXY", "http://s:1")]), ["direct", "s"]);
        assert_eq!(routes(&[("http_proxy", " p:1 "), ("HTTP_PROXY", "q:1")]), ["p", "direct"]);
        let all = [("ALL_PROXY", "all:1"), ("https_proxy", "https://s:1"), ("http_proxy", "")];
        assert_eq!(routes(&all), ["all", "s"]);
    }

    #[test]
    fn no_proxy_takes_domains_addresses_and_networks() {
        let list = " Corp.test , .svc,*.lan,10.0.0.0/8,fd00::/8,2001:db8::1,192.0.2.1,one:81";
        let variables = [("ALL_PROXY", "p:1"), ("no_proxy", list)];
        let direct = "corp.test A.B.CORP.test x.svc x.lan 10.1.2.3:9 [fd00::5] [2001:db8::1] \
                      192.0.2.1 one:81 localhost:1 127.0.0.2 [::1]";
        let proxied = "notcorp.test corp.test.org 11.1.2.3 [fe00::5] 192.0.2.10 one";
        for (hosts, expected) in [(direct, "direct"), (proxied, "p")] {
            for host in hosts.split(' ') {
                assert_eq!(route(&variables, &format!("http://{host}")), expected, "{host}");
            }
        }
        assert_eq!(route(&[("ALL_PROXY", "p:1"), ("NO_PROXY", "*")], "http://a"), "direct");
    }

    #[test]
    fn a_proxy_that_cannot_be_used_is_named_and_not_bypassed() {
        for url in ["socks5://user:s3cret@p:1", "http://user:s3cret@p q"] {
            let error = route(&[("all_proxy", url)], "http://a");
            assert!(error.starts_with("all_proxy is not") && !error.contains("s3cret"), "{error}");
            assert_eq!(route(&[("all_proxy", url), ("NO_PROXY", "a")], "http://a"), "direct");
        }
    }
}
