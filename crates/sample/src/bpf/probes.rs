//! The probes that are attached, and the processes that they are attached to.

use libbpf_rs::{Link, Object, UsdtOpts};
use rustc_hash::FxHashMap;

use super::program;
use crate::{Error, Probe, ProbeKind};

#[derive(Default)]
pub struct Probes(FxHashMap<Option<u32>, Vec<Link>>);

impl Probes {
    pub fn add(&mut self, object: &Object, probe: Probe<'_>) -> Result<(), Error> {
        let Probe { event, process, file, provider, name, kind } = probe;
        let handler = match kind {
            ProbeKind::Stack => "probes_stack",
            ProbeKind::Message => "probes_message",
        };
        let pid = process.map_or(-1, u32::cast_signed);
        let options = UsdtOpts { cookie: event.0.into(), ..UsdtOpts::default() };
        let link =
            program(object, handler).attach_usdt_with_opts(pid, file, provider, name, options);
        let link = link.map_err(|error| Error::Probe(name.into(), format!("{error:#}")))?;
        self.0.entry(process).or_default().push(link);
        Ok(())
    }

    /// Lets go of a process that has exited.
    pub fn forget(&mut self, pid: u32) {
        // The kernel waits for every CPU to pass by, which takes many milliseconds for each probe.
        if let Some(links) = self.0.remove(&Some(pid)) {
            let _ = std::thread::Builder::new().spawn(|| drop(links));
        }
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}
