//! One open folder for each distinct root, however many processes share it.

use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;
use rustix::fs::{AtFlags, CWD, StatxFlags};
use unspool_binary::Root;

#[derive(Default)]
pub struct Roots(FxHashMap<[u64; 3], Weak<Root>>);

impl Roots {
    pub fn of(&mut self, tid: u32) -> Option<Arc<Root>> {
        // A root on NFS or FUSE may have hung, so its server is not asked.
        let (path, cached) = (format!("/proc/{tid}/root"), AtFlags::STATX_DONT_SYNC);
        let folder = rustix::fs::statx(CWD, path, cached, StatxFlags::INO).ok()?;
        let device = rustix::fs::makedev(folder.stx_dev_major, folder.stx_dev_minor);
        let mounts = std::fs::metadata(format!("/proc/{tid}/ns/mnt")).ok()?;
        let key = [device, folder.stx_ino, mounts.ino()];
        self.0.get(&key).and_then(Weak::upgrade).or_else(|| {
            let root = Arc::new(unspool_target::Process::new(tid).root().ok()?);
            self.0.retain(|_, root| root.strong_count() > 0);
            self.0.insert(key, Arc::downgrade(&root));
            Some(root)
        })
    }
}
