// SPDX-License-Identifier: GPL-2.0-or-later
// The boundary between the shim, which speaks to Valgrind, and the Rust core in ../src.

#pragma once

#include <stdbool.h>

#include "pub_tool_basics.h"
#include "pub_tool_tooliface.h"

// The first entries of count_pending. They are also the kinds of access to memory.
enum event { INSTRUCTION, READ, WRITE };

// Generated code adds each block's instructions to its thread's clock, and the block's accesses to
// count_pending. It adds count_step to the block's counter: 1 while instructions count, or else 0.
// count_clock is the last reading of the clock that has been accounted for.
extern ULong count_pending[], count_step, count_clock;

// The clock is a shadow register, at this offset, since those take the fewest instructions to
// reach.
#define CLOCK_REGISTER 16

// What lies at an address: its location, and the addresses of the function around it.
struct place {
    ULong location;
    Addr start, end;
    bool is_stub;
};

// An instruction, with the accesses that it always makes if caches are simulated.
struct instruction {
    UChar length, reads, writes;
};

// `newest` has the number of the line that was used last in each set. `line` is a line's size.
struct cache {
    const ULong *newest;
    UInt sets, line;
};

struct caches {
    struct cache i1, d1, ll;
};

// Questions, while code is translated.
void count_place(Addr address, struct place *place);
ULong *count_block(ULong location, const struct instruction *instructions, SizeT count);
const struct site *count_site(ULong location);
bool count_can_pause(void);               // Whether count_step can be 0.
bool count_caches(struct caches *caches); // Whether they are simulated.

// An access to memory, in one register. If it is conditional, its block has not counted it.
union access_word {
    struct {
        UChar size, kind;
        bool is_conditional, is_in_stub;
    };
    UInt bits;
};

// Events in generated code. `site` and `location` are the instruction that causes them, and
// `now` is the clock.
struct transfers {
    void (*call)(const struct site *site, Addr callee, Addr return_sp, Addr return_pc, ULong now);
    void (*call_indirect)(const struct site *site, Addr callee, Addr return_sp, Addr return_pc,
                          ULong now);
    void (*ret)(const struct site *site, Addr pc, Addr sp, ULong now);
    void (*jump)(const struct site *site, Addr pc, ULong now);
    void (*jump_indirect)(const struct site *site, Addr pc, Addr sp, UWord block_loads_sp,
                          ULong now);
};
void count_access(ULong location, Addr address, union access_word access);
void count_unknown_instruction(Addr pc);

// Events in Valgrind's core.
struct transfers count_start(const HChar *socket);
void count_run(ThreadId thread, Addr pc, Addr sp);
void count_thread_exit(ThreadId thread);
void count_fault(Addr pc);
void count_crashed(void);
void count_signal(ThreadId thread, Addr pc, Addr sp);
void count_signal_return(ThreadId thread, Addr pc, Addr sp);
void count_system_call(ThreadId thread);
void count_system_call_return(ThreadId thread, Addr pc);
void count_unmapped(Addr start, SizeT size);
bool count_client_request(ThreadId thread, UWord request, UWord argument);
void count_has_child(void);
bool count_forked(ThreadId thread);         // Whether the child is counted.
bool count_exec(Addr path, Addr arguments); // Whether to follow.
void count_exec_failed(void);
void count_report(void);
UChar count_exit(Int wait_status); // A status to fail with instead, or 0.

// In nanoseconds. The CPU time is the running thread's.
struct clocks {
    ULong wall, cpu;
};

// An executable mapping. `path` is null if it is not of a file.
struct mapping {
    Addr start, end;
    ULong offset, inode;
    const HChar *path;
};

// Moves a descriptor to where the program can neither see nor close it. From the core.
extern Int VG_(safe_fd)(Int fd);

// Within the shim.
extern struct transfers shim_transfers;
IRSB *shim_instrument(VgCallbackClosure *, IRSB *, const VexGuestLayout *, const VexGuestExtents *,
                      const VexArchInfo *, IRType, IRType);
void shim_set_up_core(void);
void shim_start_log(void);
void shim_end_well(void);
bool shim_is_readable(Addr address, SizeT size);
bool shim_is_exiting(ThreadId thread);
void shim_keep_registers_exact(void);
bool shim_has_exact_registers(void);
void shim_follow_exec(bool follow);
