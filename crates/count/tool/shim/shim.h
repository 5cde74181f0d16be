// SPDX-License-Identifier: GPL-2.0-or-later
// The boundary between the shim, which speaks to Valgrind, and the Rust core in ../src.

#pragma once

#include <stdbool.h>

#include "pub_tool_basics.h"
#include "pub_tool_tooliface.h"

// Generated code adds each block's instructions to count_elapsed, and count_step to the block's
// counter. The step is 1 while instructions count, and 0 otherwise.
extern ULong count_elapsed, count_step;

// What lies at an address: its location, and the addresses of the function around it.
struct place {
    ULong location;
    Addr start, end;
    bool is_stub;
};

// Questions, while code is translated.
void count_place(Addr address, struct place *place);
ULong *count_block(ULong location, const UChar *lengths, SizeT count);
const struct site *count_site(ULong location);

// Events in generated code. `site` is the instruction that causes them.
void count_call(const struct site *site, Addr callee, Addr return_sp, Addr return_pc);
void count_call_indirect(const struct site *site, Addr callee, Addr return_sp, Addr return_pc);
void count_return(const struct site *site, Addr pc, Addr sp);
void count_jump(const struct site *site, Addr pc);
void count_jump_indirect(const struct site *site, Addr pc, Addr sp, UWord block_loads_sp);
void count_unknown_instruction(Addr pc);

// Events in Valgrind's core.
void count_start(const HChar *socket);
void count_run(ThreadId thread, Addr pc, Addr sp);
void count_thread_exit(ThreadId thread);
void count_fault(Addr pc);
void count_crashed(void);
void count_signal(ThreadId thread, Addr pc, Addr sp);
void count_signal_return(ThreadId thread, Addr pc, Addr sp);
void count_unmapped(Addr start, SizeT size);
bool count_client_request(ThreadId thread, UWord request, UWord argument);
bool count_forked(ThreadId thread); // Whether the child is counted.
bool count_exec(Addr path);         // Whether to follow.
void count_exec_failed(void);
void count_report(void);
void count_exit(void);

// An executable mapping. `path` is null if it is not of a file.
struct mapping {
    Addr start, end;
    ULong offset, inode;
    const HChar *path;
};

// Moves a descriptor to where the program can neither see nor close it. From the core.
extern Int VG_(safe_fd)(Int fd);

// Within the shim.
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
