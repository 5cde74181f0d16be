// SPDX-License-Identifier: GPL-2.0-or-later
// Services of Valgrind's core for the Rust code, and the few ways in which the tool bends the core.

#include "shim.h"

#include "pub_tool_aspacemgr.h"
#include "pub_tool_guest.h"
#include "pub_tool_libcassert.h"
#include "pub_tool_libcbase.h"
#include "pub_tool_libcproc.h"
#include "pub_tool_machine.h"
#include "pub_tool_mallocfree.h"
#include "pub_tool_options.h"
#include "pub_tool_threadstate.h"

// From coregrind/pub_core_*.h, which are not installed.
extern void VG_(discard_translations)(Addr start, ULong size, const HChar *who);
extern Bool VG_(is_exiting)(ThreadId thread);
extern Bool VG_(extend_stack)(ThreadId thread, Addr address);
extern void VG_(env_remove_valgrind_env_stuff)(HChar **environment, Bool copy, void (*)(void *));
extern Bool VG_(clo_trace_children);
extern Int VG_(clo_sanity_level);

#if defined(VGA_amd64)
#define G_REGISTER offsetof(VexGuestArchState, guest_R14)
#else
#define G_REGISTER offsetof(VexGuestArchState, guest_X28)
#endif

#define MAIN_THREAD 1

// The tool is its own launcher: the core executes this path to follow an `exec`. By then the
// other threads have ended, and /proc/self is of no use without the main one.
HChar *__real_vgPlain_getenv(const HChar *name);
HChar *__wrap_vgPlain_getenv(const HChar *name) {
    static HChar self[] = "/proc/thread-self/exe";
    return VG_(strcmp)(name, "VALGRIND_LAUNCHER") == 0 ? self : __real_vgPlain_getenv(name);
}

// The core reads no debug information. That would be most of its start-up time, in each process.
ULong __wrap_vgPlain_di_notify_mmap(Addr address, Bool allow_own_files, Int fd) {
    return 0;
}

// VEX checks the types in each translation twice, which is a sixth of the time that translating
// takes. --sanity-level=2 brings that back, for tests of the code that this tool generates.
void __real_sanityCheckIRSB(const IRSB *, const HChar *, Bool, IRType);
void __wrap_sanityCheckIRSB(const IRSB *block, const HChar *stage, Bool is_flat, IRType word) {
    if (VG_(clo_sanity_level) > 1)
        __real_sanityCheckIRSB(block, stage, is_flat, word);
}

void shim_set_up_core(void) {
    // The program needs no vgpreload library, and so the tool needs no installed Valgrind.
    VG_(env_remove_valgrind_env_stuff)(VG_(client_envp), False, NULL);
}

bool shim_is_exiting(ThreadId thread) {
    return VG_(is_exiting)(thread);
}

void shim_translate_again(void) {
    VG_(discard_translations)(0x1000, ~0xfffULL, "unspool");
}

static ULong nanoseconds(vki_clockid_t clock) {
    struct vki_timespec time;
    VG_(clock_gettime)(&time, clock);
    return time.tv_sec * 1000000000ULL + time.tv_nsec;
}

struct clocks shim_clocks(void) {
    return (struct clocks){nanoseconds(VKI_CLOCK_MONOTONIC),
                           nanoseconds(VKI_CLOCK_THREAD_CPUTIME_ID)};
}

// A program that catches faults, as Go does for a nil pointer, goes on with the registers that it
// had at the fault. Writing them all back before each memory access is too slow for every program.
void shim_keep_registers_exact(void) {
    if (!shim_has_exact_registers()) {
        VG_(clo_px_file_backed) = VexRegUpdAllregsAtMemAccess;
        shim_translate_again();
    }
}

bool shim_has_exact_registers(void) {
    return VG_(clo_px_file_backed) == VexRegUpdAllregsAtMemAccess;
}

void shim_follow_exec(bool follow) {
    VG_(clo_trace_children) = follow;
}

// On arm64, Go stores below the stack pointer, where the core would not grow the main stack.
void shim_prepare_for_go(void) {
#if defined(VGA_arm64)
    Addr top = VG_(thread_get_stack_max)(MAIN_THREAD);
    SizeT size = VG_(thread_get_stack_size)(MAIN_THREAD);
    if (size > 4 * VKI_PAGE_SIZE)
        VG_(extend_stack)(MAIN_THREAD, top - size + 4 * VKI_PAGE_SIZE);
#endif
}

bool shim_mapping(Addr address, struct mapping *mapping) {
    const NSegment *segment = VG_(am_find_nsegment)(address);
    if (!segment || !segment->hasX)
        return false;
    const HChar *path = segment->kind == SkFileC ? VG_(am_get_filename)(segment) : NULL;
    *mapping =
        (struct mapping){segment->start, segment->end + 1, segment->offset, segment->ino, path};
    return true;
}

bool shim_is_readable(Addr address, SizeT size) {
    return address + size > address && VG_(am_is_valid_for_client)(address, size, VKI_PROT_READ);
}

ULong shim_goroutine(void) {
    ULong g;
    VG_(get_shadow_regs_area)(VG_(get_running_tid)(), (UChar *)&g, 0, G_REGISTER, sizeof g);
    return g;
}

void *shim_allocate(SizeT size) {
    return VG_(malloc)("unspool", size);
}

void shim_free(void *block) {
    VG_(free)(block);
}

void shim_panic(const HChar *message) {
    VG_(tool_panic)(message);
}

// Rust's core library expects these of a C library. Valgrind has memcpy, memmove and memset.
int memcmp(const void *a, const void *b, SizeT size) {
    return VG_(memcmp)(a, b, size);
}

int bcmp(const void *a, const void *b, SizeT size) {
    return VG_(memcmp)(a, b, size);
}

SizeT strlen(const HChar *text) {
    return VG_(strlen)(text);
}

// The precompiled parts of Rust's library name these, though nothing unwinds.
void rust_eh_personality(void) {}

void _Unwind_Resume(void) {
    VG_(tool_panic)("unwinding");
}
