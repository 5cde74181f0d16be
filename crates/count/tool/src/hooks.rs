//! What the shim and generated code call. `shim.h` declares and describes each item.

#![expect(unsafe_code, reason = "C calls these by name, with raw pointers")]

use core::cell::{Cell, UnsafeCell};
use core::ffi::{CStr, c_char};

use unspool_count_engine::{Machine, Site, Target};
use unspool_count_protocol::{Location, Request};

use crate::tool::Tool;
use crate::valgrind;

/// A global of the process. Valgrind runs one thread at a time, and no signal interrupts a hook.
#[repr(transparent)]
struct Serialized<T>(T);

// SAFETY: see above.
unsafe impl<T> Sync for Serialized<T> {}

static TOOL: Serialized<UnsafeCell<Option<Tool>>> = Serialized(UnsafeCell::new(None));

#[unsafe(export_name = "count_elapsed")]
static ELAPSED: Serialized<Cell<u64>> = Serialized(Cell::new(0));

#[unsafe(export_name = "count_step")]
static STEP: Serialized<Cell<u64>> = Serialized(Cell::new(0));

/// Brings the engine up to date, lets `event` happen, and tells generated code whether to count.
/// Valgrind reports its first mappings before the tool starts, and those events are dropped.
#[inline(always)]
fn with<R: Default>(event: impl FnOnce(&mut Tool) -> R) -> R {
    // SAFETY: no hook calls another, so this is the only reference.
    let Some(tool) = (unsafe { &mut *TOOL.0.get() }) else { return R::default() };
    tool.engine.ran(ELAPSED.0.take());
    let result = event(tool);
    STEP.0.set(tool.engine.is_counting().into());
    result
}

fn on_thread<R: Default>(thread: u32, event: impl FnOnce(&mut Tool) -> R) -> R {
    with(|tool| {
        tool.engine.switch_thread(thread);
        event(tool)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn count_start(socket: *const c_char) {
    // SAFETY: the shim passes a string, once, before any code runs.
    unsafe { *TOOL.0.get() = Some(Tool::new(CStr::from_ptr(socket))) }
}

/// `struct place` in `shim.h`.
#[repr(C)]
struct RawPlace {
    location: Location,
    start: u64,
    end: u64,
    is_stub: bool,
}

#[unsafe(no_mangle)]
extern "C" fn count_place(address: u64, raw: &mut RawPlace) {
    with(|tool| {
        let (place, around) = tool.code.describe(address);
        let (location, is_stub) = (place.location, place.function.is_stub());
        *raw = RawPlace { location, start: around.start, end: around.end, is_stub };
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn count_block(start: Location, lengths: *const u8, count: usize) -> *mut u64 {
    // SAFETY: the shim passes an array of that size.
    let lengths = unsafe { core::slice::from_raw_parts(lengths, count) };
    with(|tool| tool.blocks.counter(start, lengths).as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn count_site(location: Location) -> Option<&'static Site> {
    with(|tool| Some(tool.engine.site(location)))
}

#[unsafe(no_mangle)]
extern "C" fn count_call(site: &Site, callee: u64, sp: u64, pc: u64) {
    with(|tool| tool.engine.call(&mut tool.code, site, callee, Target { pc, sp }));
}

#[unsafe(no_mangle)]
extern "C" fn count_call_indirect(site: &Site, callee: u64, sp: u64, pc: u64) {
    with(|tool| tool.engine.call_indirect(&mut tool.code, site, callee, Target { pc, sp }));
}

#[unsafe(no_mangle)]
extern "C" fn count_return(site: &Site, pc: u64, sp: u64) {
    with(|tool| tool.engine.ret(&mut tool.code, site, Target { pc, sp }));
}

#[unsafe(no_mangle)]
extern "C" fn count_jump(site: &Site, pc: u64) {
    with(|tool| tool.engine.jump(&mut tool.code, site, pc));
}

#[unsafe(no_mangle)]
extern "C" fn count_jump_indirect(site: &Site, pc: u64, sp: u64, loads_sp: usize) {
    with(|tool| tool.engine.jump_indirect(&mut tool.code, site, Target { pc, sp }, loads_sp != 0));
}

#[unsafe(no_mangle)]
extern "C" fn count_unknown_instruction(address: u64) {
    with(|tool| tool.unknown_instruction(address));
}

#[unsafe(no_mangle)]
extern "C" fn count_run(thread: u32, pc: u64, sp: u64) {
    on_thread(thread, |tool| tool.engine.run(&mut tool.code, Target { pc, sp }));
}

#[unsafe(no_mangle)]
extern "C" fn count_thread_exit(thread: u32) {
    on_thread(thread, |tool| tool.engine.exit_thread());
}

#[unsafe(no_mangle)]
extern "C" fn count_fault(pc: u64) {
    let elapsed = ELAPSED.0.take();
    with(|tool| {
        if tool.engine.is_counting() {
            let undone = tool.blocks.take_back(tool.code.place(pc).location);
            tool.engine.ran(elapsed.saturating_sub(undone));
        }
    });
}

#[unsafe(no_mangle)]
extern "C" fn count_crashed() {
    with(|tool| drop(tool.code.launcher.ask(&Request::Crashed)));
}

#[unsafe(no_mangle)]
extern "C" fn count_signal(thread: u32, pc: u64, sp: u64) {
    on_thread(thread, |tool| tool.engine.interrupt(Target { pc, sp }));
}

#[unsafe(no_mangle)]
extern "C" fn count_signal_return(thread: u32, pc: u64, sp: u64) {
    on_thread(thread, |tool| tool.engine.return_from_signal(&mut tool.code, Target { pc, sp }));
}

#[unsafe(no_mangle)]
extern "C" fn count_unmapped(start: u64, size: usize) {
    with(|tool| {
        if tool.code.forget(&(start..start.saturating_add(size as u64))) {
            tool.engine.unmapped();
        }
    });
}

#[unsafe(no_mangle)]
extern "C" fn count_client_request(thread: u32, request: u64, argument: u64) -> bool {
    on_thread(thread, |tool| tool.client_request(request, argument))
}

#[unsafe(no_mangle)]
extern "C" fn count_forked(thread: u32) -> bool {
    on_thread(thread, Tool::forked)
}

#[unsafe(no_mangle)]
extern "C" fn count_exec(path: u64) -> bool {
    with(|tool| tool.exec(valgrind::read_string(path)))
}

#[unsafe(no_mangle)]
extern "C" fn count_exec_failed() {
    with(|tool| drop(tool.code.launcher.ask(&Request::ExecFailed)));
}

#[unsafe(no_mangle)]
extern "C" fn count_report() {
    with(Tool::send_counts);
}

#[unsafe(no_mangle)]
extern "C" fn count_exit() {
    with(Tool::exit);
}
