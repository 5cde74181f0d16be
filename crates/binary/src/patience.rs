//! A limit on how long a file system may take to answer.
//!
//! A call to an NFS or FUSE server that has hung cannot be interrupted. So such a call is made on a
//! thread of its own, which is left behind if it takes too long. Until that thread returns, further
//! calls about the same file fail at once.

use std::cell::Cell;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

/// When this many files of one group have hung, the others are not tried.
const MAX_HUNG_IN_GROUP: usize = 3;

static LIMIT: OnceLock<Duration> = OnceLock::new();
/// One entry for each thread that was left behind.
static HUNG: Mutex<Vec<Place>> = Mutex::new(Vec::new());
static RECOVERIES: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static MAY_HANG: Cell<bool> = const { Cell::new(false) };
}

/// What a call is about: a file, and the group of files that probably hang together with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    group: u64,
    file: u64,
}

impl Place {
    /// An inode on the device with these major and minor numbers.
    pub fn inode(device: (u32, u32), inode: u64) -> Self {
        Self::new(device, inode)
    }

    pub(crate) fn new(group: impl Hash, file: impl Hash) -> Self {
        Self { group: hash(group), file: hash(file) }
    }
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Sets the limit for the rest of this process's life. Without one, calls wait as usual.
pub fn set_limit(limit: Duration) {
    LIMIT.get_or_init(|| limit);
}

pub(crate) fn is_limited() -> bool {
    LIMIT.get().is_some()
}

/// How many hung calls have returned. When this rises, files that failed are worth another try.
pub fn recoveries() -> u64 {
    RECOVERIES.load(SeqCst)
}

/// Does `work` within the limit, or fails with `TimedOut`. `name` gives the file for a warning.
pub fn within<T: Send + 'static>(
    place: Place,
    name: impl FnOnce() -> PathBuf,
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let Some(&limit) = LIMIT.get().filter(|_| !MAY_HANG.get()) else { return work() };
    let timed_out = || io::Error::new(io::ErrorKind::TimedOut, "its file system does not answer");
    if has_hung(place) {
        return Err(timed_out());
    }
    // The channel has no room, so a late result goes back to its thread, and is closed there.
    let (sender, receiver) = mpsc::sync_channel(0);
    std::thread::Builder::new().name("file".to_owned()).spawn(move || {
        MAY_HANG.set(true);
        if sender.send(work()).is_err() {
            let mut hung = hung();
            let position = hung.iter().position(|&other| other == place);
            position.map(|position| hung.swap_remove(position));
            RECOVERIES.fetch_add(1, SeqCst);
        }
    })?;
    match receiver.recv_timeout(limit) {
        Ok(result) => result,
        Err(RecvTimeoutError::Disconnected) => Err(io::Error::other("its reader panicked")),
        Err(RecvTimeoutError::Timeout) => {
            hung().push(place);
            let name = name();
            tracing::warn!("going on without {} until its file system answers", name.display());
            Err(timed_out())
        }
    }
}

fn has_hung(place: Place) -> bool {
    let hung = hung();
    hung.contains(&place)
        || hung.iter().filter(|other| other.group == place.group).count() >= MAX_HUNG_IN_GROUP
}

fn hung() -> MutexGuard<'static, Vec<Place>> {
    HUNG.lock().unwrap_or_else(PoisonError::into_inner)
}
