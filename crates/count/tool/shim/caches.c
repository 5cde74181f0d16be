// SPDX-License-Identifier: GPL-2.0-or-later
// Finds a block's accesses to memory, and passes those that can change a cache to the simulation.

#include "writer.h"

// With fewer sets, the first and the last line of one access could share a set.
#define FEWEST_SETS_TO_CHECK 4

struct access {
    enum event kind;
    IRExpr *address;
    Int size;
    // Null unless it happens only on a condition of its own, as a masked load's parts do.
    IRExpr *guard;
    // Whether it is a plain write, which may complete a read of the same bytes.
    bool is_store;
};

static Int size_of(const struct writer *w, const IRExpr *value) {
    return sizeofIRType(typeOfIRExpr(w->in->tyenv, value));
}

// Instructions such as XSAVE, which VEX leaves to a helper, count for their first line's worth.
static Int at_most_a_line(const struct caches *caches, UInt size) {
    const UInt limits[] = {caches->i1.line, caches->d1.line, caches->ll.line, 128};
    for (UInt index = 0; index < sizeof limits / sizeof *limits; index++)
        size = size < limits[index] ? size : limits[index];
    return size;
}

// The size is 0 if the statement does not touch memory. One that both reads and writes is a write.
static struct access access_in(const struct writer *w, const IRStmt *statement) {
    switch (statement->tag) {
    case Ist_WrTmp: {
        const IRExpr *value = statement->Ist.WrTmp.data;
        if (value->tag != Iex_Load)
            break;
        return (struct access){READ, value->Iex.Load.addr, sizeofIRType(value->Iex.Load.ty)};
    }
    case Ist_Store:
        return (struct access){WRITE, statement->Ist.Store.addr,
                               size_of(w, statement->Ist.Store.data), .is_store = true};
    case Ist_LoadG: {
        const IRLoadG *masked = statement->Ist.LoadG.details;
        IRType widened, loaded;
        typeOfIRLoadGOp(masked->cvt, &widened, &loaded);
        return (struct access){READ, masked->addr, sizeofIRType(loaded), masked->guard};
    }
    case Ist_StoreG: {
        const IRStoreG *masked = statement->Ist.StoreG.details;
        return (struct access){WRITE, masked->addr, size_of(w, masked->data), masked->guard};
    }
    case Ist_CAS: {
        const IRCAS *swap = statement->Ist.CAS.details;
        return (struct access){WRITE, swap->addr, size_of(w, swap->dataLo) << !!swap->dataHi};
    }
    case Ist_LLSC: {
        IRExpr *address = statement->Ist.LLSC.addr, *stored = statement->Ist.LLSC.storedata;
        if (stored)
            return (struct access){WRITE, address, size_of(w, stored)};
        return (struct access){READ, address, size_of(w, IRExpr_RdTmp(statement->Ist.LLSC.result))};
    }
    case Ist_Dirty: {
        const IRDirty *helper = statement->Ist.Dirty.details;
        if (helper->mFx == Ifx_None)
            break;
        return (struct access){helper->mFx == Ifx_Read ? READ : WRITE, helper->mAddr,
                               at_most_a_line(&w->caches, helper->mSize)};
    }
    default:
        break;
    }
    return (struct access){0};
}

// Whether the instruction's next access, after statement `index`, writes the bytes of `read`.
static bool is_written_back(const struct writer *w, Int index, const struct access *read) {
    while (++index < w->in->stmts_used) {
        const IRStmt *statement = w->in->stmts[index];
        if (statement->tag == Ist_IMark || statement->tag == Ist_Exit)
            break;
        struct access next = access_in(w, statement);
        if (next.size > 0)
            return next.is_store && next.size == read->size &&
                   eqIRAtom(next.address, read->address);
    }
    return false;
}

// As in Callgrind, an instruction such as `add %eax, (%rbx)` makes one write and no read.
static bool counted_access(const struct writer *w, Int index, struct access *access) {
    *access = access_in(w, w->in->stmts[index]);
    if (access->size == 0)
        return false;
    return access->kind == WRITE || access->guard || !is_written_back(w, index, access);
}

void shim_tally_access(const struct writer *w, Int index, struct instruction *instruction) {
    struct access access;
    if (counted_access(w, index, &access) && !access.guard)
        ++*(access.kind == READ ? &instruction->reads : &instruction->writes);
}

static void pass_on(struct writer *w, IRExpr *guard, struct access access, bool is_conditional) {
    union access_word packed = {{access.size, access.kind, is_conditional, w->place.is_stub}};
    IRExpr *location = word(w->place.location);
    CALL(w, guard, count_access, mkIRExprVec_3(location, access.address, word(packed.bits)));
}

static IRExpr *shift(struct writer *w, IROp direction, IRExpr *value, UChar bits) {
    return binary(w, direction, value, IRExpr_Const(IRConst_U8(bits)));
}

// Only an instruction that reaches a new line can change the cache.
static void fetch(struct writer *w) {
    const struct cache *cache = &w->caches.i1;
    ULong first = w->address / cache->line, last = (w->next_address - 1) / cache->line;
    ULong line = first + (first == w->fetched_line);
    if (w->next_address == w->address || line > last)
        return;
    w->fetched_line = last;
    IRExpr *differs = NULL;
    if (line == last) {
        IRExpr *newest = load(w, word((HWord)&cache->newest[line % cache->sets]));
        differs = binary(w, Iop_CmpNE64, newest, word(line));
    }
    Int length = w->next_address - w->address;
    pass_on(w, differs, (struct access){INSTRUCTION, word(w->address), length}, false);
}

// Whether `access` may change the cache. It looks for the line of the last byte in the set of the
// first byte, so one comparison also catches an access that spans two lines.
static IRExpr *may_change(struct writer *w, const struct cache *cache, struct access access) {
    if (cache->sets < FEWEST_SETS_TO_CHECK)
        return NULL;
    UChar bits = __builtin_ctz(cache->line);
    IRExpr *first = shift(w, Iop_Shr64, access.address, bits), *last = first;
    if (access.size > 1)
        last =
            shift(w, Iop_Shr64, binary(w, Iop_Add64, access.address, word(access.size - 1)), bits);
    IRExpr *offset = shift(w, Iop_Shl64, binary(w, Iop_And64, first, word(cache->sets - 1)), 3);
    IRExpr *newest = load(w, binary(w, Iop_Add64, word((HWord)cache->newest), offset));
    return binary(w, Iop_CmpNE64, last, newest);
}

void shim_simulate(struct writer *w, Int index) {
    struct access access;
    if (w->in->stmts[index]->tag == Ist_IMark)
        fetch(w);
    else if (!counted_access(w, index, &access))
        return;
    else if (access.guard || w->has_branched)
        pass_on(w, access.guard, access, true);
    else
        pass_on(w, may_change(w, &w->caches.d1, access), access, false);
}
