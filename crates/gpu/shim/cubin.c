// Hands a loaded module's code to unspool, which names sampled PCs from it.

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "shim.h"

// unspool takes no more than this.
enum { MAX_CUBIN_BYTES = 256 << 20 };

static bool write_all(int file, const char *bytes, size_t size) {
    while (size > 0) {
        ssize_t written = write(file, bytes, size);
        if (written < 0 && errno == EINTR)
            continue;
        if (written <= 0)
            return false;
        bytes += written;
        size -= written;
    }
    return true;
}

// A cubin that cannot be sent costs only its lines, and unspool counts the samples that lack them.
void cubin_send(const struct module *module) {
    // A write past the limit on a file's size would kill the program.
    struct rlimit limit;
    if (!module || !module->cubin || module->size > MAX_CUBIN_BYTES ||
        getrlimit(RLIMIT_FSIZE, &limit) != 0 || module->size > limit.rlim_cur)
        return;
    struct cubin_crc request = {sizeof request, module->size, module->cubin, 0};
    if (!succeeds(cupti.GetCubinCrc(&request), "identify a cubin"))
        return;
    int file = syscall(SYS_memfd_create, "unspool-cubin", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (file < 0)
        return;
    long seals = F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;
    if (write_all(file, module->cubin, module->size) &&
        syscall(SYS_fcntl, file, F_ADD_SEALS, seals) == 0)
        link_send(PACKET_CUBIN, request.crc, NULL, 0, file);
    close(file);
}
