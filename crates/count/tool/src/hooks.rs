//! What the shim and generated code call. `shim.h` declares and describes each item.

#![expect(unsafe_code, reason = "C calls these by name, with raw pointers")]

use core::cell::Cell;
use core::ffi::{CStr, c_char};
use core::ptr;

use unspool_count_engine::{Cache, Site, Target};
use unspool_count_protocol::{Costs, Event, Location, Reply, Request, VERSION};

use crate::blocks::Instruction;
use crate::extras::Access;
use crate::launcher::Launcher;
use crate::state::{self, Mode, at, with};
use crate::tool::Tool;
use crate::valgrind;

/// Runs the body with whichever tool the process has, on the given thread if there is one.
/// Valgrind reports its first mappings before there is a tool, and those events are dropped.
macro_rules! either {
    ($thread:ident, |$tool:ident| $body:expr) => {
        either!(|$tool| {
            $tool.switch_thread($thread);
            $body
        })
    };
    (|$tool:ident| $body:expr) => {
        with::<u64, _>(|$tool| $body)
            .or_else(|| with::<Costs, _>(|$tool| $body))
            .unwrap_or_default()
    };
}

/// `struct transfers` in `shim.h`.
#[repr(C)]
struct Transfers([*const (); 5]);

fn start<C: Mode>(tool: Tool<C>) -> Transfers {
    state::install(tool);
    Transfers([
        call::<C> as _,
        call_indirect::<C> as _,
        ret::<C> as _,
        jump::<C> as _,
        jump_indirect::<C> as _,
    ])
}

#[unsafe(no_mangle)]
unsafe extern "C" fn count_start(socket: *const c_char) -> Transfers {
    // SAFETY: the shim passes a string.
    let mut launcher = Launcher::new(unsafe { CStr::from_ptr(socket) });
    let settings = launcher.connect(&Request::Hello { version: VERSION }).unwrap_or_default();
    match settings.events()[..] {
        [Event::Ir] => start(Tool::<u64>::new(launcher, settings)),
        _ => start(Tool::<Costs>::new(launcher, settings)),
    }
}

extern "C" fn call<C: Mode>(site: &Site<C>, callee: u64, sp: u64, pc: u64, now: u64) {
    at(now, |tool| tool.engine.call(&mut tool.code, site, callee, Target { pc, sp }));
}

extern "C" fn call_indirect<C: Mode>(site: &Site<C>, callee: u64, sp: u64, pc: u64, now: u64) {
    at(now, |tool| tool.engine.call_indirect(&mut tool.code, site, callee, Target { pc, sp }));
}

extern "C" fn ret<C: Mode>(site: &Site<C>, pc: u64, sp: u64, now: u64) {
    at(now, |tool| tool.engine.ret(&mut tool.code, site, Target { pc, sp }));
}

extern "C" fn jump<C: Mode>(site: &Site<C>, pc: u64, now: u64) {
    at(now, |tool| tool.engine.jump(&mut tool.code, site, pc));
}

extern "C" fn jump_indirect<C: Mode>(site: &Site<C>, pc: u64, sp: u64, loads_sp: usize, now: u64) {
    at(now, |tool| {
        tool.engine.jump_indirect(&mut tool.code, site, Target { pc, sp }, loads_sp != 0)
    });
}

#[unsafe(no_mangle)]
extern "C" fn count_access(location: Location, address: u64, access: Access) {
    state::peek(|tool: &mut Tool<Costs>| tool.access(location, address, access));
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
    either!(|tool| {
        let (place, around) = tool.code.describe(address);
        let (location, is_stub) = (place.location, place.function.is_stub());
        *raw = RawPlace { location, start: around.start, end: around.end, is_stub };
    });
}

/// `struct cache` in `shim.h`.
#[repr(C)]
struct RawCache {
    newest: *const Cell<u64>,
    sets: u32,
    line: u32,
}

#[unsafe(no_mangle)]
extern "C" fn count_caches(raw: &mut [RawCache; 3]) -> bool {
    let describe = |cache: &Cache| {
        let geometry = cache.geometry();
        RawCache { newest: cache.newest().as_ptr(), sets: geometry.sets, line: geometry.line }
    };
    let caches = state::peek(|tool: &mut Tool<Costs>| {
        tool.caches.as_ref().map(|caches| [&caches.i1, &caches.d1, &caches.ll].map(describe))
    });
    caches.flatten().map(|caches| *raw = caches).is_some()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn count_block(
    start: Location,
    first: *const Instruction,
    count: usize,
) -> *mut u64 {
    // SAFETY: the shim passes an array of that size.
    let block = unsafe { core::slice::from_raw_parts(first, count) };
    either!(|tool| tool.blocks.counter(start, block).as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn count_can_pause() -> bool {
    either!(|tool| tool.can_pause)
}

#[unsafe(no_mangle)]
extern "C" fn count_site(location: Location) -> *const () {
    either!(|tool| ptr::from_ref(tool.engine.site(location)).cast::<()>())
}

#[unsafe(no_mangle)]
extern "C" fn count_unknown_instruction(address: u64) {
    either!(|tool| tool.unknown_instruction(address));
}

#[unsafe(no_mangle)]
extern "C" fn count_run(thread: u32, pc: u64, sp: u64) {
    either!(thread, |tool| tool.engine.run(&mut tool.code, Target { pc, sp }));
}

#[unsafe(no_mangle)]
extern "C" fn count_thread_exit(thread: u32) {
    either!(thread, |tool| tool.engine.exit_thread());
}

#[unsafe(no_mangle)]
extern "C" fn count_fault(pc: u64) {
    let pending = Costs::take_pending();
    let undone = either!(|tool| tool.take_back(pc));
    for (event, count) in pending.iter() {
        state::pending()[event as usize].set(count.saturating_sub(undone[event]));
    }
}

#[unsafe(no_mangle)]
extern "C" fn count_crashed() {
    either!(|tool| drop(tool.code.launcher.ask(&Request::Crashed)));
}

#[unsafe(no_mangle)]
extern "C" fn count_signal(thread: u32, pc: u64, sp: u64) {
    either!(thread, |tool| tool.engine.interrupt(Target { pc, sp }));
}

#[unsafe(no_mangle)]
extern "C" fn count_signal_return(thread: u32, pc: u64, sp: u64) {
    either!(thread, |tool| tool.engine.return_from_signal(&mut tool.code, Target { pc, sp }));
}

#[unsafe(no_mangle)]
extern "C" fn count_system_call(thread: u32) {
    either!(thread, |tool| tool.enter_system_call());
}

#[unsafe(no_mangle)]
extern "C" fn count_system_call_return(thread: u32, pc: u64) {
    either!(thread, |tool| tool.leave_system_call(pc));
}

#[unsafe(no_mangle)]
extern "C" fn count_unmapped(start: u64, size: usize) {
    either!(|tool| {
        if tool.code.forget(&(start..start.saturating_add(size as u64))) {
            tool.engine.unmapped();
        }
    });
}

#[unsafe(no_mangle)]
extern "C" fn count_client_request(thread: u32, request: u64, argument: u64) -> bool {
    either!(thread, |tool| tool.client_request(request, argument))
}

#[unsafe(no_mangle)]
extern "C" fn count_has_child() {
    either!(|tool| drop(tool.code.launcher.ask(&Request::Forked)));
}

#[unsafe(no_mangle)]
extern "C" fn count_forked(thread: u32) -> bool {
    either!(thread, |tool| tool.forked())
}

#[unsafe(no_mangle)]
extern "C" fn count_exec(path: u64, arguments: u64) -> bool {
    either!(|tool| tool.exec(valgrind::read_string(path), valgrind::read_strings(arguments)))
}

#[unsafe(no_mangle)]
extern "C" fn count_exec_failed() {
    either!(|tool| drop(tool.code.launcher.ask(&Request::ExecFailed)));
}

#[unsafe(no_mangle)]
extern "C" fn count_report() {
    either!(|tool| tool.send_all_counts());
}

#[unsafe(no_mangle)]
extern "C" fn count_exit(status: i32) -> u8 {
    match either!(|tool| tool.code.launcher.ask(&Request::Exit { status })) {
        Some(Reply::ExitWith(failure)) => failure,
        Some(_) => 0,
        None => either!(|tool| tool.code.launcher.status_if_unheard.unwrap_or(0)),
    }
}
