//! The variables that the runtime exports for debuggers.

use unspool_target::{Target, TargetFile};

use super::Error;
use crate::reader::{Reader, file_name};

/// New in Swift 6.0. Earlier runtimes lay out their caches and tasks in other ways.
const SINCE_SWIFT_6: &str = "swift_getExtendedFunctionTypeMetadata";

/// The file that holds the runtime: its library, or a program that links it statically.
fn core_file(target: &Target) -> Option<&TargetFile> {
    let has_metadata = |file: &&TargetFile| {
        target.binary(file).is_ok_and(|binary| binary.elf.has_section("swift5_type_metadata"))
    };
    library(target, "libswiftCore.so").or_else(|| target.executable().filter(has_metadata))
}

fn library<'a>(target: &'a Target, name: &str) -> Option<&'a TargetFile> {
    target.programs().find(|file| file_name(file).starts_with(name))
}

pub fn is_present(target: &Target) -> bool {
    core_file(target).is_some()
}

/// Refuses a process without a runtime that can be read.
pub fn check(target: &Target) -> Result<(), Error> {
    let file = core_file(target).ok_or(Error::NoRuntime)?;
    let path = file.path.display();
    target.binary(file).map_err(|cause| Error::MissingRuntime(format!("{path}: {cause}")))?;
    // A static link drops the functions that the program does not call.
    let is_shared = library(target, "libswiftCore.so").is_some();
    match is_shared && target.symbol_address(file, SINCE_SWIFT_6).is_none() {
        true => Err(Error::UnknownRuntime(format!("{path} lacks {SINCE_SWIFT_6}"))),
        false => Ok(()),
    }
}

/// The address of the core runtime's variable `_swift_debug_NAME`.
pub fn variable(reader: &Reader, name: &str) -> Result<u64, Error> {
    let (target, symbol) = (reader.target, format!("_swift_debug_{name}"));
    let file = core_file(target).ok_or(Error::NoRuntime)?;
    let lacks = || Error::UnknownRuntime(format!("{} lacks {symbol}", file.path.display()));
    target.symbol_address(file, &symbol).map(|address| address.0).ok_or_else(lacks)
}

/// The address of `_swift_concurrency_debug_NAME`.
pub fn concurrency_variable(reader: &Reader, name: &str) -> Option<u64> {
    let target = reader.target;
    let file = library(target, "libswift_Concurrency.so").or_else(|| target.executable())?;
    Some(target.symbol_address(file, &format!("_swift_concurrency_debug_{name}"))?.0)
}

/// Refuses a runtime most of whose `records` make no sense, rather than print them.
pub fn check_records(records: &str, understood: usize, all: usize) -> Result<(), Error> {
    match understood * 2 < all {
        true => Err(Error::UnknownRuntime(format!("its {records} have another layout"))),
        false => Ok(()),
    }
}
