// SPDX-License-Identifier: GPL-2.0-or-later
// Adds counters to VEX's translation of a block, and a call wherever it leaves a function.

#include "writer.h"

// VEX takes at most 100 instructions into a translation.
#define MAX_INSTRUCTIONS 128

#if defined(VGA_amd64)
#define RETURN_ADDRESS_SIZE 8
#else
#define RETURN_ADDRESS_SIZE 0
#endif

struct transfers shim_transfers;

static void increase(struct writer *w, ULong *variable, IRExpr *amount) {
    IRExpr *sum = binary(w, Iop_Add64, load(w, word((HWord)variable)), amount);
    addStmtToIRSB(w->out, IRStmt_Store(Iend_LE, word((HWord)variable), sum));
}

static IRExpr *stack_pointer(struct writer *w) {
    return temporary(w, IRExpr_Get(w->layout->offset_SP, Ity_I64));
}

static IRExpr *now(struct writer *w) {
    return temporary(w, IRExpr_Get(w->layout->total_sizeB + CLOCK_REGISTER, Ity_I64));
}

static IRExpr *site(struct writer *w) {
    return word((HWord)count_site(w->place.location));
}

static bool holds(const struct place *place, Addr address) {
    return place->start <= address && address < place->end;
}

// An exit that raises a signal, as for a misaligned operand, is too rare to count by.
static bool is_branch(const IRStmt *statement) {
    if (statement->tag != Ist_Exit)
        return false;
    IRJumpKind kind = statement->Ist.Exit.jk;
    return kind != Ijk_SigSEGV && kind != Ijk_SigBUS;
}

// Counts the instructions from statement `first` to the next branch or the end of the function,
// and returns the index of the statement after them.
static Int count_run_of_instructions(struct writer *w, Int first) {
    struct instruction run[MAX_INSTRUCTIONS];
    SizeT count = 0;
    bool has_branched = false;
    Int index;
    for (index = first; index < w->in->stmts_used; index++) {
        const IRStmt *statement = w->in->stmts[index];
        has_branched |= is_branch(statement);
        if (statement->tag != Ist_IMark) {
            if (w->has_caches && !has_branched && count > 0)
                shim_tally_access(w, index, &run[count - 1]);
            continue;
        }
        bool goes_on = !has_branched && holds(&w->place, statement->Ist.IMark.addr);
        if (index > first && (!goes_on || count == MAX_INSTRUCTIONS))
            break;
        // An instruction that VEX cannot decode has no length.
        if (statement->Ist.IMark.len > 0)
            run[count++] = (struct instruction){.length = statement->Ist.IMark.len};
    }
    ULong reads = 0, writes = 0;
    for (SizeT each = 0; each < count; each++) {
        reads += run[each].reads;
        writes += run[each].writes;
    }
    IRExpr *later = binary(w, Iop_Add64, now(w), word(count));
    addStmtToIRSB(w->out, IRStmt_Put(w->layout->total_sizeB + CLOCK_REGISTER, later));
    if (reads > 0)
        increase(w, &count_pending[READ], word(reads));
    if (writes > 0)
        increase(w, &count_pending[WRITE], word(writes));
    // The engine charges a stub's instructions to its caller.
    if (!w->place.is_stub)
        increase(w, count_block(w->place.location, run, count),
                 count_can_pause() ? load(w, word((HWord)&count_step)) : word(1));
    return index;
}

static void jump(struct writer *w, IRExpr *guard, Addr target) {
    if (!holds(&w->place, target))
        CALL(w, guard, shim_transfers.jump, mkIRExprVec_3(site(w), word(target), now(w)));
}

// On arm64, VEX labels B as a call too.
static bool links(Addr address) {
#if defined(VGA_arm64)
    UInt code = *(const UInt *)address;
    return (code & 0xfc000000) == 0x94000000 /* BL */ ||
           (code & 0xfeff0000) == 0xd63f0000 /* BLR */;
#else
    return true;
#endif
}

// Whether `value`, at statement `index`, is the stack pointer plus or minus something.
static bool follows_sp(const struct writer *w, Int index, const IRExpr *value) {
    while (value->tag == Iex_RdTmp && index-- > 0) {
        const IRStmt *statement = w->out->stmts[index];
        if (statement->tag == Ist_WrTmp && statement->Ist.WrTmp.tmp == value->Iex.RdTmp.tmp) {
            value = statement->Ist.WrTmp.data;
            value = value->tag == Iex_Binop ? value->Iex.Binop.arg1 : value;
        }
    }
    return value->tag == Iex_Get && value->Iex.Get.offset == w->layout->offset_SP;
}

// Whether the block takes the stack pointer from elsewhere, as a switch of stacks must.
static bool loads_sp(const struct writer *w) {
    for (Int index = 0; index < w->out->stmts_used; index++) {
        const IRStmt *statement = w->out->stmts[index];
        if (statement->tag == Ist_Put && statement->Ist.Put.offset == w->layout->offset_SP &&
            !follows_sp(w, index, statement->Ist.Put.data))
            return true;
    }
    return false;
}

// VEX may turn an indirect call into a direct one, but never one of Go's calls of a closure.
static void leave(struct writer *w, IRJumpKind kind, IRExpr *target) {
    bool is_direct = target->tag == Iex_Const;
    if (kind == Ijk_NoDecode) {
        CALL(w, NULL, count_unknown_instruction, mkIRExprVec_1(word(w->address)));
    } else if (kind == Ijk_Ret) {
        CALL(w, NULL, shim_transfers.ret, mkIRExprVec_4(site(w), target, stack_pointer(w), now(w)));
    } else if (kind == Ijk_Call && links(w->address)) {
        IRExpr *sp = IRExpr_Binop(Iop_Add64, stack_pointer(w), word(RETURN_ADDRESS_SIZE));
        // If a function's last call does return, that is also a jump into the next function.
        Addr back = holds(&w->place, w->next_address) ? w->next_address : 0;
        IRExpr **arguments = mkIRExprVec_5(site(w), target, temporary(w, sp), word(back), now(w));
        if (is_direct)
            CALL(w, NULL, shim_transfers.call, arguments);
        else
            CALL(w, NULL, shim_transfers.call_indirect, arguments);
    } else if (is_direct) {
        // After a system call or a trap, the next instruction may never run.
        if (kind == Ijk_Boring || kind == Ijk_Call)
            jump(w, NULL, target->Iex.Const.con->Ico.U64);
    } else {
        // A jump within the function, as in an interpreter's loop, costs only this comparison.
        IRExpr *distance = binary(w, Iop_Sub64, target, word(w->place.start));
        IRExpr *size = word(w->place.end - w->place.start);
        IRExpr *leaves = binary(w, Iop_CmpLE64U, size, distance);
        IRExpr **arguments =
            mkIRExprVec_5(site(w), target, stack_pointer(w), word(loads_sp(w)), now(w));
        CALL(w, leaves, shim_transfers.jump_indirect, arguments);
    }
}

IRSB *shim_instrument(VgCallbackClosure *closure, IRSB *in, const VexGuestLayout *layout,
                      const VexGuestExtents *extents, const VexArchInfo *host, IRType guest_word,
                      IRType host_word) {
    struct writer w = {.in = in, .out = deepCopyIRSBExceptStmts(in), .layout = layout};
    w.has_caches = count_caches(&w.caches);
    Int counted_until = 0;
    for (Int index = 0; index < in->stmts_used; index++) {
        IRStmt *statement = in->stmts[index];
        if (statement->tag == Ist_Exit && w.address && statement->Ist.Exit.jk == Ijk_Boring)
            jump(&w, statement->Ist.Exit.guard, statement->Ist.Exit.dst->Ico.U64);
        if (statement->tag == Ist_IMark) {
            Addr address = statement->Ist.IMark.addr;
            // One function may run on into the next.
            if (w.address)
                jump(&w, NULL, address);
            if (holds(&w.place, address))
                w.place.location += address - w.address;
            else
                count_place(address, &w.place);
            w.address = address;
            w.next_address = address + statement->Ist.IMark.len;
            w.has_branched = false;
            if (index >= counted_until)
                counted_until = count_run_of_instructions(&w, index);
        }
        addStmtToIRSB(w.out, statement);
        w.has_branched |= is_branch(statement);
        // What comes before the first instruction is the core's own.
        if (w.has_caches && w.address)
            shim_simulate(&w, index);
    }
    if (w.address)
        leave(&w, in->jumpkind, in->next);
    return w.out;
}
