// SPDX-License-Identifier: GPL-2.0-or-later
// Registers the tool, and passes the core's events on.

#include "shim.h"

#include "pub_tool_libcbase.h"
#include "pub_tool_libcprint.h"
#include "pub_tool_libcproc.h"
#include "pub_tool_machine.h"
#include "pub_tool_options.h"
#include "pub_tool_vki.h"
#include "pub_tool_vkiscnums.h"

// About two seconds' worth, which is all that SIGKILL can lose.
#define BLOCKS_BETWEEN_REPORTS (1ULL << 28)

static const HChar *socket_path, *log_path;
static ULong next_report = BLOCKS_BETWEEN_REPORTS;

// Whether generated code is running. Only a fault in it delivers a signal meanwhile.
static bool in_block;

static Bool take_option(const HChar *option) {
    return VG_STR_CLO(option, "--unspool-socket", socket_path) ||
           VG_STR_CLO(option, "--unspool-log", log_path);
}

static void print_usage(void) {
    VG_(printf)("    none; `unspool count` starts this tool\n");
}

static void start(void) {
    if (!socket_path || !log_path)
        VG_(fmsg_bad_option)("", "Run `unspool count`, which starts this tool.\n");
    shim_set_up_core();
    shim_start_log();
    shim_transfers = count_start(socket_path);
}

static void finish(Int status) {
    count_report();
    shim_end_well();
}

// The core tells a tool nothing of how the program ends. It calls one of these two after `finish`.
void __real_vgPlain_client_exit(Int status);
void __wrap_vgPlain_client_exit(Int status) {
    UChar failure = count_exit((status & 0xff) << 8);
    __real_vgPlain_client_exit(failure ? failure : status);
}

void __real_vgPlain_kill_self(Int signal);
void __wrap_vgPlain_kill_self(Int signal) {
    UChar failure = count_exit(signal);
    if (failure)
        __real_vgPlain_client_exit(failure);
    __real_vgPlain_kill_self(signal);
}

static ULong clock_of(ThreadId thread) {
    ULong now;
    VG_(get_shadow_regs_area)(thread, (UChar *)&now, 1, CLOCK_REGISTER, sizeof now);
    return now;
}

// Only differences between readings count, so it does no harm that a signal's return sets it back.
static void read_clock(ThreadId thread) {
    count_pending[INSTRUCTION] += clock_of(thread) - count_clock;
    count_clock = clock_of(thread);
}

static void before_blocks(ThreadId thread, ULong blocks) {
    if (blocks >= next_report) {
        next_report = blocks + BLOCKS_BETWEEN_REPORTS;
        count_report();
    }
    count_run(thread, VG_(get_IP)(thread), VG_(get_SP)(thread));
    count_clock = clock_of(thread);
    in_block = true;
}

static void after_blocks(ThreadId thread, ULong blocks) {
    read_clock(thread);
    // Only a fault without a handler ends a thread from within generated code.
    if (shim_is_exiting(thread)) {
        count_fault(VG_(get_IP)(thread));
        if (!shim_has_exact_registers())
            count_crashed();
    }
    in_block = false;
}

static void before_signal(ThreadId thread, Int signal, Bool on_alternate_stack) {
    if (in_block) {
        read_clock(thread);
        count_fault(VG_(get_IP)(thread));
    }
    count_signal(thread, VG_(get_IP)(thread), VG_(get_SP)(thread));
}

static void after_signal(ThreadId thread, Int signal) {
    count_signal_return(thread, VG_(get_IP)(thread), VG_(get_SP)(thread));
}

// The handler comes first in a `struct sigaction`, and is 0 or 1 for none.
static bool catches_faults(UWord signal, Addr action) {
    return (signal == VKI_SIGSEGV || signal == VKI_SIGBUS) &&
           shim_is_readable(action, sizeof(Addr)) && *(const Addr *)action > 1;
}

static void before_system_call(ThreadId thread, UInt number, UWord *arguments, UInt count) {
    count_system_call(thread);
    // It does not return to its caller, who is charged now.
    if (number == __NR_rt_sigreturn)
        count_system_call_return(thread, VG_(get_IP)(thread));
    if (number == __NR_execve)
        shim_follow_exec(count_exec(arguments[0], arguments[1]));
    if (number == __NR_execveat)
        shim_follow_exec(count_exec(arguments[1], arguments[2]));
    if (number == __NR_rt_sigaction && catches_faults(arguments[0], arguments[1]))
        shim_keep_registers_exact();
}

static void after_system_call(ThreadId thread, UInt number, UWord *arguments, UInt count,
                              SysRes result) {
    count_system_call_return(thread, VG_(get_IP)(thread));
    if (number == __NR_execve || number == __NR_execveat)
        count_exec_failed();
}

static void in_parent(ThreadId thread) {
    count_has_child();
}

static void in_child(ThreadId thread) {
    if (!count_forked(thread))
        VG_(umsg)("cannot reach unspool\n");
}

static void mapped(Addr start, SizeT size, Bool read, Bool write, Bool execute, ULong handle) {
    count_unmapped(start, size);
}

static Bool client_request(ThreadId thread, UWord *arguments, UWord *result) {
    *result = 0;
    return count_client_request(thread, arguments[0], arguments[1]);
}

static void register_tool(void) {
    VG_(details_name)("unspool-count");
    VG_(details_version)(NULL);
    VG_(details_description)("the Valgrind tool behind `unspool count`");
    VG_(details_copyright_author)("Under the GNU General Public License, version 2 or later.");
    VG_(details_bug_reports_to)("the unspool project");
    VG_(details_avg_translation_sizeB)(300);

    // A block must end at its first branch, or it would hide calls and run only in part.
    VG_(clo_vex_control).guest_chase = False;
    VG_(clo_vex_control).iropt_unroll_thresh = 0;

    // Code in files starts out fast, until shim_keep_registers_exact.
    VG_(clo_vex_control).iropt_register_updates_default = VexRegUpdAllregsAtMemAccess;
    VG_(clo_px_file_backed) = VexRegUpdSpAtMemAccess;

    VG_(basic_tool_funcs)(start, shim_instrument, finish);
    VG_(needs_command_line_options)(take_option, print_usage, print_usage);
    VG_(needs_client_requests)(client_request);
    VG_(needs_syscall_wrapper)(before_system_call, after_system_call);
    VG_(track_start_client_code)(before_blocks);
    VG_(track_stop_client_code)(after_blocks);
    VG_(track_pre_thread_ll_exit)(count_thread_exit);
    VG_(track_pre_deliver_signal)(before_signal);
    VG_(track_post_deliver_signal)(after_signal);
    VG_(track_new_mem_mmap)(mapped);
    VG_(track_die_mem_munmap)(count_unmapped);
    VG_(atfork)(NULL, in_parent, in_child);
}

VG_DETERMINE_INTERFACE_VERSION(register_tool)
