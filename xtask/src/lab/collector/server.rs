//! A real OpenTelemetry Collector, which runs a configuration from the guide on a fleet.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpStream};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use unspool_testkit::{Running, eventually};

use crate::go;
use crate::shell::{Run, checkout, command};

/// What the Collectors with TLS expect of the agent.
pub const TOKEN: &str = "the-right-token";

/// Builds release `0.MINOR`, with only the components that the guide uses.
pub fn build(minor: u32) -> Result<PathBuf> {
    let core = "go.opentelemetry.io/collector";
    let contrib = "github.com/open-telemetry/opentelemetry-collector-contrib";
    // The Collector's stable modules have numbers of their own: 1.54 belongs to release 0.148.
    let (version, stable) = (format!("v0.{minor}.0"), format!("v1.{}.0", minor - 94));
    let modules = [
        format!("{core}/otelcol {version}"),
        format!("{core}/receiver/otlpreceiver {version}"),
        format!("{core}/confmap/provider/envprovider {stable}"),
        format!("{core}/confmap/provider/fileprovider {stable}"),
        format!("{contrib}/exporter/fileexporter {version}"),
        format!("{contrib}/extension/bearertokenauthextension {version}"),
    ];
    go::build("otelcol-contrib", include_str!("../../../lab/collector/main.go"), &modules)
}

/// The contents of the guide's code blocks in `language`.
fn blocks(language: &str) -> Result<Vec<String>> {
    let guide = fs::read_to_string(checkout().join("docs/guides/fleet.md"))?;
    let opening = format!("```{language}\n");
    let starts = guide.split(&opening).skip(1);
    Ok(starts.filter_map(|rest| Some(rest.split_once("```")?.0.to_owned())).collect())
}

/// One Collector, in a folder and at a loopback address of its own. So it can keep the usual ports.
pub struct Collector {
    /// Where its files are.
    pub folder: PathBuf,
    /// Whether it has the guide's configuration with TLS and a token.
    pub is_secure: bool,
    address: Ipv4Addr,
    executable: PathBuf,
    process: Option<Running>,
}

impl Collector {
    /// Writes its files, and starts it. Each that runs at one time needs its own `number`.
    pub fn new(executable: &Path, folder: PathBuf, number: u8, is_secure: bool) -> Result<Self> {
        let [_, _, high, low] = std::process::id().to_be_bytes();
        let address = Ipv4Addr::new(127, high, low, 10 + number);
        let is_meant =
            |text: &String| text.contains("receivers:") && text.contains("tls:") == is_secure;
        let configuration = blocks("yaml")?.into_iter().find(is_meant);
        fs::create_dir(&folder)?;
        fs::write(folder.join("collector.yaml"), configuration.context("the guide has none")?)?;
        if is_secure {
            let script = format!(
                "echo {TOKEN} >token
                make() {{ name=$1; shift
                  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes \
                    -subj /CN=$name -keyout $name.key -out $name.crt \"$@\" 2>>openssl.log; }}
                make ca
                make server -CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE \
                  -addext subjectAltName=IP:{address}"
            );
            command("sh").args(["-ec", &script]).current_dir(&folder).run()?;
        }
        let executable = executable.to_owned();
        let mut collector = Self { folder, is_secure, address, executable, process: None };
        collector.start()?;
        Ok(collector)
    }

    /// The URL of its `port`.
    pub fn url(&self, port: u16) -> String {
        format!("http{}://{}:{port}", if self.is_secure { "s" } else { "" }, self.address)
    }

    /// Runs the guide's command, and waits until both ports are open.
    pub fn start(&mut self) -> Result<()> {
        let line = blocks("sh")?.into_iter().find(|text| text.starts_with("otelcol-contrib "));
        let line = line.context("the guide has no command that starts a Collector")?;
        let log = self.folder.join("log");
        let mut collector = command(&self.executable);
        collector.args(line.split_whitespace().skip(1)).current_dir(&self.folder).env_clear();
        collector.env("ADDRESS", self.address.to_string());
        collector.stderr(File::options().create(true).append(true).open(&log)?);
        let process = self.process.insert(Running::new(collector));
        let is_open = |port| TcpStream::connect((self.address, port)).is_ok();
        let is_running = eventually("the Collector", || match process.child.try_wait() {
            Ok(None) => (is_open(4317) && is_open(4318)).then_some(true),
            _ => Some(false),
        });
        ensure!(is_running, "the Collector ended:\n{}", fs::read_to_string(log)?);
        Ok(())
    }

    /// Ends it as a service manager would, so that it writes out what it has accepted.
    pub fn stop(&mut self) -> Result<()> {
        terminate(self.process.take().context("the Collector is not running")?)
    }

    /// All that its file exporter has written: a request on each line, in JSON.
    pub fn output(&self) -> Result<String> {
        Ok(fs::read_to_string(self.folder.join("profiles.jsonl"))?)
    }
}

/// Sends SIGTERM, and waits for the process to end well.
pub fn terminate(mut process: Running) -> Result<()> {
    command("sh").args(["-c", &format!("kill {}", process.pid())]).run()?;
    let status = process.child.wait()?;
    ensure!(status.success(), "process {} ended with {status}", process.pid());
    Ok(())
}
