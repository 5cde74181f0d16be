//! The threads that take finished profiles to every destination.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use unspool_profile::{Format, Profile};

use crate::copy::only_metric;
use crate::courier::Courier;
use crate::error::{Error, Result, error};
use crate::labels::Labels;
use crate::lock;
use crate::metrics::{Loss, Metrics, Tally};
use crate::server::Server;
use crate::store::{Folder, Queue, spool};

/// How many profiles may wait in memory for a disk that has stalled.
const BACKLOG: usize = 8;

/// Where profiles go.
pub struct Plan {
    /// What is added to every sample.
    pub labels: Labels,
    /// The servers.
    pub servers: Vec<Server>,
    /// The folder in which profiles wait for them. Without servers it is not touched.
    pub spool: PathBuf,
    /// The most bytes that wait for one server.
    pub spool_limit: u64,
    /// A word for what is measured. Agents that differ in it can send to one server side by side.
    pub stream: String,
    /// Folders for rotated files.
    pub folders: Vec<PathBuf>,
    /// The most bytes to keep in one of them.
    pub folder_limit: u64,
}

/// A pprof file, and when its profile begins.
type File = (SystemTime, Arc<[u8]>);

/// Takes profiles, and never makes its caller wait.
pub struct Exporter {
    profiles: SyncSender<Profile>,
    metrics: Arc<Metrics>,
    spools: Vec<(Arc<Mutex<Queue>>, Arc<Tally>)>,
    /// Nothing is sent on it. It closes when the last thread ends.
    running: Receiver<()>,
}

impl Exporter {
    /// Claims the folders, and starts to send what an earlier agent left in the spool.
    pub fn start(plan: Plan) -> Result<Self> {
        let (alive, running) = mpsc::channel();
        let mut tallies = Vec::new();
        let (mut couriers, mut archivists) = (Vec::new(), Vec::new());
        let names: Vec<_> = plan.servers.iter().map(Server::identity).collect();
        for (index, server) in plan.servers.into_iter().enumerate() {
            if names[..index].contains(&names[index]) {
                return Err(error!("the server {} is given twice", server.origin()));
            }
            let tally = Tally::add(&mut tallies, server.protocol.name(), server.origin());
            let queue = spool::claim(&plan.spool, &format!("{}-{}", names[index], plan.stream))
                .and_then(|folder| Queue::new(folder, plan.spool_limit, tally.clone()))
                .map_err(|cause| unusable("the spool", &plan.spool, &cause, "--spool"))?;
            couriers.push((server, Arc::new(Mutex::new(queue)), tally));
        }
        for path in &plan.folders {
            let tally = Tally::add(&mut tallies, Tally::FOLDER, &path.to_string_lossy());
            let queue = Folder::claim(path, 0o777, spool::PATIENCE)
                .and_then(|folder| Queue::new(folder, plan.folder_limit, tally.clone()))
                .map_err(|cause| unusable("the folder", path, &cause, "--dir"))?;
            archivists.push((queue, tally));
        }
        if !couriers.is_empty() {
            spool::sweep(&plan.spool);
        }

        let mut spooler = Spooler { labels: plan.labels, spools: Vec::new(), folders: Vec::new() };
        let mut spools = Vec::new();
        for (server, queue, tally) in couriers {
            let (ring, bell) = mpsc::sync_channel(1);
            spooler.spools.push((queue.clone(), ring));
            spools.push((queue.clone(), tally.clone()));
            let name = server.protocol.name();
            spawn(name, &alive, move || Courier::new(server, queue, tally).run(&bell))?;
        }
        for (queue, tally) in archivists {
            let (sender, files) = mpsc::sync_channel(BACKLOG);
            spooler.folders.push((sender, tally.clone()));
            spawn("archivist", &alive, move || archive(queue, &files, &tally))?;
        }
        let (profiles, submitted) = mpsc::sync_channel(BACKLOG);
        spawn("spooler", &alive, move || submitted.iter().for_each(|one| spooler.store(&one)))?;
        Ok(Self { profiles, metrics: Arc::new(Metrics::new(tallies)), spools, running })
    }

    /// The counts of what has been submitted and what became of it.
    pub fn metrics(&self) -> Arc<Metrics> {
        self.metrics.clone()
    }

    /// Hands over one interval's profile.
    pub fn submit(&self, profile: Profile) {
        self.metrics.count(&profile);
        if self.profiles.try_send(profile).is_err() {
            tracing::warn!("dropping a profile, since the spool's disk has stalled");
            self.metrics.destinations.iter().for_each(|tally| tally.lose(Loss::Disk));
        }
    }

    /// Stores what was submitted, and sends for at most `patience`. The rest waits in the spool.
    pub fn finish(self, patience: Duration) {
        drop(self.profiles);
        let _ = self.running.recv_timeout(patience);
        for (queue, tally) in &self.spools {
            let mut queue = lock(queue);
            let (server, lost) = (&tally.destination, queue.settle());
            if lost > 0 {
                tracing::warn!("{lost} profiles for {server} could not be stored, and are lost");
            }
            if let waiting @ 1.. = queue.len() - lost {
                let path = queue.folder.path.display();
                tracing::warn!("{waiting} profiles for {server} wait in {path} for the next start");
            }
        }
    }
}

/// Turns each profile into a file, once, and passes it to every destination.
struct Spooler {
    labels: Labels,
    /// Each server's queue, and its courier's bell.
    spools: Vec<(Arc<Mutex<Queue>>, SyncSender<()>)>,
    folders: Vec<(SyncSender<File>, Arc<Tally>)>,
}

impl Spooler {
    fn store(&self, profile: &Profile) {
        let encode = |profile: &Profile| {
            let mut contents = Vec::new();
            Format::Pprof.write(profile, 0, &mut contents).expect("memory takes any write");
            Arc::<[u8]>::from(contents)
        };
        let labelled = self.labels.apply(profile);
        let (start, contents) = (profile.start.unwrap_or_else(SystemTime::now), encode(&labelled));
        // Servers take one metric at a time, and refuse a request with nothing in it.
        let parts = match profile.metrics().len() {
            _ if self.spools.is_empty() || profile.samples().len() == 0 => Vec::new(),
            1 => vec![Arc::clone(&contents)],
            count => (0..count)
                .filter_map(|it| only_metric(&labelled, it))
                .map(|it| encode(&it))
                .collect(),
        };
        for (queue, bell) in &self.spools {
            parts.iter().for_each(|part| lock(queue).push(start, Arc::clone(part)));
            let _ = bell.try_send(());
        }
        for (files, tally) in &self.folders {
            if files.try_send((start, Arc::clone(&contents))).is_err() {
                tracing::warn!("dropping a profile, since {} has stalled", tally.destination);
                tally.lose(Loss::Disk);
            }
        }
    }
}

fn archive(mut queue: Queue, files: &Receiver<File>, tally: &Tally) {
    files.iter().for_each(|(start, contents)| queue.push(start, contents));
    if let lost @ 1.. = queue.settle() {
        tracing::warn!(
            "{lost} profiles for {} could not be stored, and are lost",
            tally.destination
        );
    }
}

fn spawn(name: &str, alive: &Sender<()>, work: impl FnOnce() + Send + 'static) -> Result<()> {
    let alive = alive.clone();
    let thread = std::thread::Builder::new().name(name.to_owned()).spawn(move || {
        work();
        drop(alive);
    });
    thread.map(drop).map_err(|cause| error!("cannot start a thread: {cause}"))
}

fn unusable(what: &str, path: &Path, cause: &io::Error, flag: &str) -> Error {
    error!("cannot use {what} {}: {cause}; give another with {flag}", path.display())
}
