// SPDX-License-Identifier: GPL-2.0-or-later
// The core's messages go to a file that the launcher reads, and not to the program's streams.

#include "shim.h"

#include "pub_tool_clientstate.h"
#include "pub_tool_libcbase.h"
#include "pub_tool_libcfile.h"
#include "pub_tool_libcprint.h"
#include "pub_tool_vki.h"
#include "pub_tool_vkiscnums.h"
#include "pub_tool_xarray.h"

// From coregrind/pub_core_libcprint.h, which is not installed.
extern struct { Int fd; } VG_(log_output_sink);

static bool has_log, is_ending_well;

// The core can give up before it hands the tool its options, so this looks for itself.
static bool open_log(void) {
    static const HChar option[] = "--unspool-log=";
    XArray *options = VG_(args_for_valgrind);
    for (Word index = 0; options && !has_log && index < VG_(sizeXA)(options); index++) {
        const HChar *word = *(HChar **)VG_(indexXA)(options, index);
        if (VG_(strncmp)(word, option, sizeof option - 1) != 0)
            continue;
        Int fd = VG_(fd_open)(word + sizeof option - 1, VKI_O_WRONLY | VKI_O_APPEND, 0);
        if (fd >= 0) {
            VG_(close)(VG_(log_output_sink).fd);
            VG_(log_output_sink).fd = fd;
            has_log = true;
        }
    }
    return has_log;
}

void shim_start_log(void) {
    if (open_log())
        VG_(log_output_sink).fd = VG_(safe_fd)(VG_(log_output_sink).fd);
}

void shim_end_well(void) {
    is_ending_well = true;
}

// The lowest layers of the core would write straight to descriptor 2. Level 0 is for failures.
void __wrap_vgPlain_debugLog(Int level, const HChar *module, const HChar *format, ...) {
    if (level > 0)
        return;
    va_list arguments;
    va_start(arguments, format);
    VG_(vprintf)(format, arguments);
    va_end(arguments);
}

// The core has dozens of ways to give up, and all end in this system call. So does the program's
// own exit, but only after the tool has been told.
SysRes __real_vgPlain_do_syscall(UWord number, UWord, UWord, UWord, UWord, UWord, UWord, UWord,
                                 UWord);
SysRes __wrap_vgPlain_do_syscall(UWord number, UWord a, UWord b, UWord c, UWord d, UWord e, UWord f,
                                 UWord g, UWord h) {
    if (number == __NR_exit_group && !is_ending_well && open_log())
        VG_(printf)("\nthe core gives up\n");
    return __real_vgPlain_do_syscall(number, a, b, c, d, e, f, g, h);
}
