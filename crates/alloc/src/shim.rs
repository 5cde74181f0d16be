//! Having a command preload the shim.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

use unspool_binary::Elf;
use unspool_record::PrivateCopy;

const BYTES: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libunspool_alloc.so"));

/// The file's name, by which it is known in a process and in a stack.
pub const NAME: &str = "libunspool_alloc.so";

/// Has `command` and its descendants load a copy that samples once in `interval` bytes.
pub fn inject(command: &mut Command, interval: u32) -> io::Result<PrivateCopy> {
    // The loader splits its list at these.
    let is_listable =
        |path: &Path| match path.as_os_str().as_bytes().iter().any(|c| b" :".contains(c)) {
            true => Err(io::Error::other(format!("LD_PRELOAD cannot name {}", path.display()))),
            false => Ok(()),
        };
    let (copy, ()) = PrivateCopy::new(NAME, &with_interval(interval), is_listable)?;
    prepend(command, "LD_PRELOAD", copy.path.as_os_str());
    // AddressSanitizer would otherwise refuse to start behind another library.
    prepend(command, "ASAN_OPTIONS", "verify_asan_link_order=0".as_ref());
    Ok(copy)
}

fn prepend(command: &mut Command, variable: &str, first: &OsStr) {
    let mut value = OsString::from(first);
    if let Some(rest) = std::env::var_os(variable).filter(|rest| !rest.is_empty()) {
        value.extend([":".as_ref(), rest.as_os_str()]);
    }
    command.env(variable, value);
}

fn with_interval(interval: u32) -> Vec<u8> {
    let elf = Elf::from_bytes(BYTES.to_vec()).expect("the shim is an ELF file");
    let offset =
        elf.section(".unspool_interval").and_then(|section| elf.offset_of(section.address));
    let (mut bytes, offset) =
        (BYTES.to_vec(), offset.expect("the shim has its interval").0 as usize);
    bytes[offset..offset + 8].copy_from_slice(&u64::from(interval).to_le_bytes());
    bytes
}
