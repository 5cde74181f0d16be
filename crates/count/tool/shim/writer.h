// SPDX-License-Identifier: GPL-2.0-or-later
// Writing VEX's intermediate code.

#pragma once

#include "shim.h"

#include "pub_tool_machine.h"

// The translation that is being written, and its latest instruction.
struct writer {
    const IRSB *in;
    IRSB *out;
    const VexGuestLayout *layout;
    Addr address, next_address;
    struct place place;
    // Whether the instruction has passed a branch, so that the rest of it may not run.
    bool has_branched;
    bool has_caches;
    struct caches caches;
    // The line of the instruction cache that the block used last, or 0.
    ULong fetched_line;
};

static inline IRExpr *word(HWord value) {
    return mkIRExpr_HWord(value);
}

// Instrumented code must be flat: every operand is a constant or a temporary.
static inline IRExpr *temporary(struct writer *w, IRExpr *value) {
    IRTemp name = newIRTemp(w->out->tyenv, typeOfIRExpr(w->out->tyenv, value));
    addStmtToIRSB(w->out, IRStmt_WrTmp(name, value));
    return IRExpr_RdTmp(name);
}

static inline IRExpr *binary(struct writer *w, IROp operation, IRExpr *left, IRExpr *right) {
    return temporary(w, IRExpr_Binop(operation, left, right));
}

static inline IRExpr *load(struct writer *w, IRExpr *address) {
    return temporary(w, IRExpr_Load(Iend_LE, Ity_I64, address));
}

// Calls `hook` if `guard` holds or is null.
#define CALL(w, guard, hook, arguments) call(w, guard, #hook, hook, arguments)
static inline void call(struct writer *w, IRExpr *guard, const HChar *name, void *hook,
                        IRExpr **arguments) {
    IRDirty *dirty = unsafeIRDirty_0_N(0, name, VG_(fnptr_to_fnentry)(hook), arguments);
    if (guard)
        dirty->guard = guard;
    addStmtToIRSB(w->out, IRStmt_Dirty(dirty));
}

// Adds the access that statement `index` makes to `instruction`, if it always makes one.
void shim_tally_access(const struct writer *w, Int index, struct instruction *instruction);

// Simulates what statement `index` has just done to the caches.
void shim_simulate(struct writer *w, Int index);
