//! The flags that say where profiles go, and what goes with them.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueHint};
use unspool_export::{Environment, Labels, Plan, Protocol, Server, ServerFlags};

const ACCESS: &str = "Authenticating with servers";

#[derive(Args)]
#[command(next_help_heading = "Where to send profiles")]
pub struct DestinationArgs {
    /// Send to an OpenTelemetry Collector's HTTP port, usually 4318; may be repeated, like the next four
    #[arg(long, value_name = "URL", value_hint = ValueHint::Url)]
    otlp: Vec<String>,

    /// Send to an OpenTelemetry Collector's gRPC port, usually 4317
    #[arg(long, value_name = "URL", value_hint = ValueHint::Url)]
    otlp_grpc: Vec<String>,

    /// Send to Pyroscope
    #[arg(long, value_name = "URL", value_hint = ValueHint::Url)]
    pyroscope: Vec<String>,

    /// Send to Parca
    #[arg(long, value_name = "URL", value_hint = ValueHint::Url)]
    parca: Vec<String>,

    /// Write a pprof file for each interval to this folder
    #[arg(long = "dir", value_name = "DIR", value_hint = ValueHint::DirPath)]
    folders: Vec<PathBuf>,

    /// Delete the oldest files in --dir once they exceed this size
    #[arg(long, value_name = "SIZE", default_value = "256M", value_parser = parse_size)]
    dir_limit: u64,

    /// Add a label to every sample; may be repeated
    #[arg(long = "label", value_name = "KEY=VALUE")]
    labels: Vec<String>,

    /// Where profiles wait for their servers [default: $XDG_STATE_HOME/unspool/spool]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    spool: Option<PathBuf>,

    /// Drop the oldest profiles that wait for a server once they exceed this size
    #[arg(long, value_name = "SIZE", default_value = "256M", value_parser = parse_size)]
    spool_limit: u64,

    /// Add a header to each request; may be repeated. Other users can see a command line
    ///
    /// With several servers, begin the value with the URL of the one that it is for, as in
    /// --token-file https://host=token. The same goes for the next five flags.
    #[arg(long = "header", value_name = "[URL=]NAME: VALUE", help_heading = ACCESS)]
    headers: Vec<OsString>,

    /// Add the headers in this file, one on each line
    #[arg(long, value_name = "[URL=]FILE", value_hint = ValueHint::FilePath, help_heading = ACCESS)]
    header_file: Vec<OsString>,

    /// Send the bearer token in this file
    #[arg(long, value_name = "[URL=]FILE", value_hint = ValueHint::FilePath, help_heading = ACCESS)]
    token_file: Vec<OsString>,

    /// Trust the authorities in this PEM file instead of the system's; without a URL, for all servers
    #[arg(long, value_name = "[URL=]FILE", value_hint = ValueHint::FilePath, help_heading = ACCESS)]
    ca_cert: Vec<OsString>,

    /// Show the server the certificate in this PEM file
    #[arg(long, value_name = "[URL=]FILE", value_hint = ValueHint::FilePath, help_heading = ACCESS)]
    client_cert: Vec<OsString>,

    /// That certificate's key, if it is in a file of its own
    #[arg(long, value_name = "[URL=]FILE", value_hint = ValueHint::FilePath, help_heading = ACCESS)]
    client_key: Vec<OsString>,
}

impl DestinationArgs {
    /// Checks every setting, and contacts no server. `stream` is a word for what is measured.
    pub fn plan(&self, stream: &str) -> Result<Plan> {
        let environment = Environment::current();
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let labels = Labels::new(&host, &environment, &self.labels)?;
        let servers = self.servers(&environment)?;
        ensure!(
            !servers.is_empty() || !self.folders.is_empty(),
            "the profiles have nowhere to go; give --otlp, --otlp-grpc, --pyroscope, --parca or --dir"
        );
        let spool = self.spool.clone().or_else(default_spool);
        let spool = (spool.or(servers.is_empty().then(PathBuf::new)))
            .context("the spool has no place; set XDG_STATE_HOME, or give --spool")?;
        Ok(Plan {
            labels,
            servers,
            spool,
            spool_limit: self.spool_limit,
            stream: stream.to_owned(),
            folders: self.folders.clone(),
            folder_limit: self.dir_limit,
        })
    }

    fn servers(&self, environment: &Environment) -> Result<Vec<Server>> {
        let flags = ServerFlags {
            headers: self.headers.clone(),
            header_files: self.header_file.clone(),
            token_files: self.token_file.clone(),
            ca_certs: self.ca_cert.clone(),
            client_certs: self.client_cert.clone(),
            client_keys: self.client_key.clone(),
        };
        let mut named = Vec::new();
        for (protocol, urls) in [
            (Protocol::Otlp, &self.otlp),
            (Protocol::OtlpGrpc, &self.otlp_grpc),
            (Protocol::Pyroscope, &self.pyroscope),
            (Protocol::Parca, &self.parca),
        ] {
            named.extend(urls.iter().map(|url| (protocol, url.as_str())));
        }
        // A variable that was set for other programs must not add a server to those that were named.
        Ok(if named.is_empty() && self.folders.is_empty() {
            Server::from_environment(&flags, environment)?
        } else {
            Server::from_flags(&named, &flags, environment)?
        })
    }
}

fn default_spool() -> Option<PathBuf> {
    let folder = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let state = folder("XDG_STATE_HOME").or_else(|| Some(folder("HOME")?.join(".local/state")))?;
    Some(state.join("unspool/spool"))
}

fn parse_size(text: &str) -> Result<u64, String> {
    match crate::size_arg::parse(text) {
        // A small bare number was most likely meant in another unit.
        Some(size @ 4096..) => Ok(size),
        _ => Err("expected a size of at least 4K, such as 512K, 256M or 1.5G".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_the_usual_spellings() {
        let sizes =
            ["4096", "64k", "256MiB", "2Mi", "1.5 GB"].map(|text| parse_size(text).unwrap());
        assert_eq!(sizes, [4096, 64 << 10, 256 << 20, 2 << 20, 3 << 29]);
        for bad in ["", "256", "M", "-1G", "1X", "inf", "1MM"] {
            assert!(parse_size(bad).is_err(), "{bad}");
        }
    }
}
