//! A folder's profiles in order of arrival, within a limit. When it is full, the oldest go.

use std::collections::VecDeque;
use std::io;
use std::ops::RangeFrom;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use unspool_profile::text;

use super::folder::{Folder, name_at};
use crate::metrics::{Loss, Tally};

/// How much waits in memory while the disk takes nothing.
const MAX_UNWRITTEN_BYTES: usize = 8 << 20;
/// A file takes at least a block, so the limit bounds their number too.
const BLOCK: u64 = 4096;

struct Entry {
    /// It rises from one to the next.
    serial: u64,
    name: String,
    size: u64,
    /// Its contents, until they are on disk.
    unwritten: Option<Arc<[u8]>>,
    /// Whether some of it is lost already, and has been counted.
    has_loss: bool,
}

impl Entry {
    fn new(serial: u64, name: String, size: u64, unwritten: Option<Arc<[u8]>>) -> Self {
        Self { serial, name, size: size.next_multiple_of(BLOCK), unwritten, has_loss: false }
    }
}

pub struct Queue {
    pub folder: Folder,
    limit: u64,
    entries: VecDeque<Entry>,
    next_serial: u64,
    size: u64,
    /// The position of the one that is being sent, and so must stay.
    lent: Option<usize>,
    /// Whether the log has been told, since there was last room.
    said_full: bool,
    said_unwritable: bool,
    tally: Arc<Tally>,
}

impl Queue {
    /// Takes over the profiles that `folder` holds.
    pub fn new(folder: Folder, limit: u64, tally: Arc<Tally>) -> io::Result<Self> {
        folder.check()?;
        let entries: VecDeque<_> = (folder.list()?.into_iter().zip(0..))
            .map(|((name, size), serial)| Entry::new(serial, name, size, None))
            .collect();
        let queue = Self {
            folder,
            limit,
            next_serial: entries.len() as u64,
            size: entries.iter().map(|entry| entry.size).sum(),
            entries,
            lent: None,
            said_full: false,
            said_unwritable: false,
            tally,
        };
        queue.publish();
        Ok(queue)
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Adds the profile that begins at `start`. It stays, even if it alone is over the limit.
    pub fn push(&mut self, mut start: SystemTime, contents: Arc<[u8]>) {
        let mut name = name_at(start);
        // The clock may have been set back.
        while self.entries.iter().any(|entry| entry.name == name) {
            start += Duration::from_millis(1);
            name = name_at(start);
        }
        let entry = Entry::new(self.next_serial, name, contents.len() as u64, Some(contents));
        (self.next_serial, self.size) = (entry.serial + 1, self.size + entry.size);
        self.entries.push_back(entry);
        while self.size > self.limit
            && let Some(oldest) = (0..self.len() - 1).find(|&index| self.lent != Some(index))
        {
            self.evict(oldest);
        }
        self.settle();
    }

    /// Writes what is still in memory, and returns how many profiles could not be written.
    pub fn settle(&mut self) -> usize {
        let failure = self.entries.iter_mut().find_map(|entry| {
            let failure = self.folder.write(&entry.name, entry.unwritten.as_ref()?).err();
            if entry.unwritten.take_if(|_| failure.is_none()).is_some() && !self.tally.is_server() {
                self.tally.deliver();
            }
            failure
        });
        if let Some(cause) = failure.as_ref().filter(|_| !self.said_unwritable) {
            let path = self.folder.path.display();
            tracing::warn!("cannot write to {path}: {cause}; the newest profiles wait in memory");
        }
        self.said_unwritable = failure.is_some();

        let (mut bytes, mut count) = (0, 0);
        for index in (0..self.entries.len()).rev() {
            let Some(contents) = &self.entries[index].unwritten else { continue };
            bytes += contents.len();
            if bytes > MAX_UNWRITTEN_BYTES && count > 0 && self.lent != Some(index) {
                self.remove(index);
                self.tally.lose(Loss::Disk);
            } else {
                count += 1;
            }
        }
        self.publish();
        count
    }

    /// The serial number of each profile, oldest first.
    pub fn serials(&self) -> impl DoubleEndedIterator<Item = u64> + Clone {
        self.entries.iter().map(|entry| entry.serial)
    }

    /// Those of the profiles that are yet to come.
    pub fn later_serials(&self) -> RangeFrom<u64> {
        self.next_serial..
    }

    /// The name of one of those profiles, which stays until [`Self::keep`] or [`Self::finish`].
    pub fn lend(&mut self, serial: u64) -> String {
        let index = self.entries.partition_point(|entry| entry.serial < serial);
        self.lent = Some(index);
        self.entries[index].name.clone()
    }

    /// Gives the profile that is lent other contents.
    pub fn replace(&mut self, contents: Arc<[u8]>) {
        let entry = &mut self.entries[self.lent.expect("one is lent")];
        let size = (contents.len() as u64).next_multiple_of(BLOCK);
        self.size = self.size - entry.size + size;
        (entry.size, entry.unwritten) = (size, Some(contents));
        self.settle();
    }

    /// Counts the profile that is lent as lost in whole or in part, unless it has been.
    pub fn lose(&mut self, why: Loss) {
        let entry = &mut self.entries[self.lent.expect("one is lent")];
        if !std::mem::replace(&mut entry.has_loss, true) {
            self.tally.lose(why);
        }
    }

    /// The contents of the profile that is lent.
    pub fn read(&self) -> io::Result<Arc<[u8]>> {
        let Entry { name, unwritten, .. } = &self.entries[self.lent.expect("one is lent")];
        unwritten.clone().map_or_else(|| self.folder.read(name).map(Arc::from), Ok)
    }

    /// Takes back the profile that was lent.
    pub fn keep(&mut self) {
        self.lent = None;
    }

    /// Forgets the profile that was lent. Returns whether none of it was lost.
    pub fn finish(&mut self) -> bool {
        let index = self.lent.take().expect("one is lent");
        let is_whole = !self.entries[index].has_loss;
        self.remove(index);
        self.said_full &= !self.entries.is_empty();
        self.publish();
        is_whole
    }

    fn evict(&mut self, index: usize) {
        // Whoever collects rotated files may have taken it already.
        if !self.remove(index) {
            return;
        }
        self.tally.lose(Loss::Full);
        if self.tally.is_server() && !std::mem::replace(&mut self.said_full, true) {
            let (path, limit) = (self.folder.path.display(), text::bytes(self.limit as f64));
            tracing::warn!("{path} is full at {limit}, so its oldest profiles are being dropped");
        }
    }

    /// Returns whether there was anything to remove.
    fn remove(&mut self, index: usize) -> bool {
        let Some(entry) = self.entries.remove(index) else { return false };
        self.size -= entry.size;
        self.lent = self.lent.map(|lent| lent - usize::from(index < lent));
        // One that is in memory may have an older file too.
        self.folder.remove(&entry.name).is_ok() || entry.unwritten.is_some()
    }

    fn publish(&self) {
        self.tally.set_stored(self.entries.len() as u64, self.size);
    }
}
