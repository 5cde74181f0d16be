// SPDX-License-Identifier: GPL-2.0-or-later
// The socket to the launcher. The core blocks the program's signals while these run.

#include "shim.h"

#include "pub_tool_libcbase.h"
#include "pub_tool_libcfile.h"
#include "pub_tool_vki.h"
#include "pub_tool_vkiscnums.h"

// From coregrind/pub_core_syscall.h, which is not installed.
extern SysRes VG_(do_syscall)(UWord number, UWord, UWord, UWord, UWord, UWord, UWord, UWord, UWord);

// The result, or -1.
static Long system_call(UWord number, UWord a, UWord b, UWord c, UWord d) {
    SysRes result;
    do
        result = VG_(do_syscall)(number, a, b, c, d, 0, 0, 0, 0);
    while (sr_isError(result) && sr_Err(result) == VKI_EINTR);
    return sr_isError(result) ? -1 : (Long)sr_Res(result);
}

Int shim_connect(const HChar *path) {
    struct vki_sockaddr_un address = {.sun_family = VKI_AF_UNIX};
    VG_(strncpy)(address.sun_path, path, sizeof address.sun_path - 1);
    Int fd = system_call(__NR_socket, VKI_AF_UNIX, VKI_SOCK_STREAM, 0, 0);
    if (fd < 0)
        return -1;
    if (system_call(__NR_connect, fd, (UWord)&address, sizeof address, 0) == 0)
        return VG_(safe_fd)(fd);
    VG_(close)(fd);
    return -1;
}

static bool transfer(UWord number, Int fd, UWord bytes, SizeT size) {
    while (size > 0) {
        Long moved = system_call(number, fd, bytes, size, VKI_MSG_NOSIGNAL);
        if (moved <= 0)
            return false;
        bytes += moved;
        size -= moved;
    }
    return true;
}

bool shim_send(Int fd, const void *bytes, SizeT size) {
    return transfer(__NR_sendto, fd, (UWord)bytes, size);
}

bool shim_receive(Int fd, void *bytes, SizeT size) {
    return transfer(__NR_read, fd, (UWord)bytes, size);
}

void shim_close(Int fd) {
    VG_(close)(fd);
}
