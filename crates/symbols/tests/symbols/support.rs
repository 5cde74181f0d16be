use std::io::{self, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex};

use unspool_binary::{Binary, DebugSearch, ElfAddress};
use unspool_symbols::FileSymbols;
use unspool_testkit::Scratch;

/// Builds `app`, and moves its symbols and DWARF to `app.debug`. `full` keeps everything.
pub const SPLIT: &str = "gcc -O1 -g -shared -fPIC $W/stubs.c -o full \
    && objcopy --only-keep-debug full app.debug && objcopy --strip-all full app";

pub fn open(path: impl AsRef<Path>) -> FileSymbols {
    open_with(path, DebugSearch::default())
}

pub fn open_with(path: impl AsRef<Path>, search: DebugSearch) -> FileSymbols {
    FileSymbols::new(Binary::open(path, None).unwrap(), Arc::new(search))
}

/// The name of the outermost function at `address`.
pub fn name(symbols: &mut FileSymbols, address: u64) -> Option<String> {
    Some(symbols.lookup(ElfAddress(address)).pop()?.function?.to_string())
}

/// Where nm says that `symbol` lies.
pub fn range_of(scratch: &Scratch, file: &str, symbol: &str) -> Range<u64> {
    let listing = scratch.run(&format!("llvm-nm -SC {file}"));
    let line = listing.lines().find(|line| line.get(36..) == Some(symbol)).expect(symbol);
    hex(&line[..16])..hex(&line[..16]) + hex(&line[17..33])
}

pub fn hex(text: &str) -> u64 {
    u64::from_str_radix(text.trim().trim_start_matches("0x"), 16).expect(text)
}

/// Whether the static function of [`SPLIT`] gets its name and a line.
pub fn knows_source(scratch: &Scratch, symbols: &mut FileSymbols) -> bool {
    let frames = symbols.lookup(ElfAddress(range_of(scratch, "full", "plain").start));
    matches!(&frames[..], [it] if it.function.as_deref() == Some("plain") && it.line == Some(5))
}

/// The warnings that `action` gives.
pub fn warnings(action: impl FnOnce()) -> Vec<String> {
    #[derive(Clone, Default)]
    struct Shared(Arc<Mutex<Vec<u8>>>);
    impl Write for Shared {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0.lock().unwrap().write(bytes)
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    // With only one subscriber, tracing lets a thread that has none switch a warning off for all.
    let _second = tracing::Dispatch::new(tracing::subscriber::NoSubscriber::new());
    let text = Shared::default();
    let writer = text.clone();
    let subscriber = tracing_subscriber::fmt().with_writer(move || writer.clone()).finish();
    tracing::subscriber::with_default(subscriber, action);
    String::from_utf8_lossy(&text.0.lock().unwrap()).lines().map(Into::into).collect()
}
