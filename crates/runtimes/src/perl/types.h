// SPDX-License-Identifier: MIT OR Apache-2.0
// What Perl's C and Rust share.
#pragma once
#include "slots.h"

// A function that runs ops until there are none left, as `Perl_runops_standard` does.
struct perl_loop {
    u64 start, size;
    // The register in which it keeps its interpreter.
    u64 reg;
};

struct perl_layout {
    struct perl_loop loops[2];
    // A build without threads has one interpreter, whose variables are globals. This address stands
    // for it. Otherwise it is zero, and `first_interpreter` is the address of `PL_curinterp`.
    u64 only_interpreter, first_interpreter;
    // How far `PL_op`, `PL_savestack`, `PL_curcop` and `PL_curstackinfo` are from an interpreter.
    u64 op, saves, statement, stack;
    // Whether a statement has its file as a glob, and not as a string.
    u64 has_file_globs;
    // Where a glob's body has its package. That depends on the size of a number.
    u64 glob_package;
    // The numbers of some ops. The last four leave a sub or an eval.
    u16 nextstate, dbstate, scope, padding, leaving[4];
};

struct perl_state {
    // The interpreter of the innermost loop, and the one whose contexts were read.
    u64 running, read;
    // The stack pointer of the innermost loop that runs another interpreter.
    u64 foreign_sp;
    // Why frames are missing. That counts only if the right interpreter was read.
    u64 failure;
    // The stack of contexts that is being read, and the one below it.
    u64 stack, outer_stack;
    // Its contexts, how many have yet to be read, and how many lead up to its last whole call.
    u64 contexts, remaining, whole;
    // The context at hand.
    u64 type, save_index, old_statement, return_op, sub;
    // Where the next frame stands: a statement, and the op that it runs or that its call returns
    // to.
    u64 statement, op, is_at_op;
    // Whether the thread is in an op that pops a call's context.
    u64 is_leaving;
    // The sub that was last named.
    u64 named;
    // A file's name, how much of it has been digested, and the frame's line.
    u64 file, file_bytes, stamp, line;
    // How many steps have been taken since the last frame.
    u64 idle;
};

enum { PERL_MAX_FILE_BYTES = 4096 };

// The kinds of record, in the low bits of a script frame's `flags`.
enum perl_record {
    // Names the subs that follow. `function` and `sp` are the keys that hold its name and its
    // package's, and `position` is its first line.
    PERL_NAME,
    // The frames. `function` is a statement, `position` its line, and `sp` is an op.
    PERL_SUB,
    PERL_EVAL_BLOCK,
    // The eval that C puts around a call, to catch its exceptions.
    PERL_EVAL_AROUND_CALL,
    // The eval of a string or of a file.
    PERL_EVAL_CODE,
    PERL_MAIN,
    // The frames before one of these have a loop of their own. C has called a sub, has evaluated a
    // string, or runs a block again and again. `sp` is the op that was running before.
    PERL_ENTERED_SUB,
    PERL_ENTERED_EVAL,
    PERL_ENTERED_BLOCK,
    PERL_RECORD_MASK = 15,
    // A frame's op is the one that it runs, and not the one that its call returns to.
    PERL_AT_OP = 16,
    // A frame's `function` is the name of its file, and not a statement.
    PERL_BY_FILE = 32,
    // A name has no package.
    PERL_LEXICAL = 64,
} BYTES;
