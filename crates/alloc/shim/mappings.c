// Anonymous mappings, unless an allocator makes them for its blocks.
//
// Any part of a mapping can be unmapped, so unspool keeps the ranges, and hears of every change.
// None is passed over by chance: `mremap` can make a small one huge, and nothing then tells whether
// it is anonymous.
#include <linux/mman.h>

#include "shim.h"

#define FAILED ((word)-1)

// Whether any mapping has been noted.
static atomic_bool has_samples;

EXPORTED word mmap(word address, size_t size, int protection, int flags, int file, word offset) {
    if (!start())
        return FAILED;
    // What cannot be written is a reservation of addresses, and takes no memory.
    bool is_noted = flags & MAP_ANONYMOUS && protection & PROT_WRITE && is_heard(CALLER);
    word result = ((function6)next.mmap)(address, size, protection, flags, file, offset);
    if (result != FAILED && flags & MAP_FIXED && has_samples)
        tell(NEWS_UNMAP, result, size, 0, 0);
    if (result != FAILED && is_noted) {
        has_samples = true;
        tell(NEWS_MAPPING, result, size, 0, 0);
    }
    return result;
}

EXPORTED __attribute__((alias("mmap"))) word mmap64(word, size_t, int, int, int, word);

EXPORTED int munmap(word address, size_t size) {
    enum { SMALLEST_PAGE = 4096 };
    if (!start())
        return -1;
    // Once it is unmapped, another thread can be given the range.
    if (has_samples && size && address % SMALLEST_PAGE == 0)
        tell(NEWS_UNMAP, address, size, 0, 0);
    return ((function3)next.munmap)(address, size, 0);
}

EXPORTED word mremap(word address, size_t size, size_t new_size, int flags, word wanted) {
    if (!start())
        return FAILED;
    word result = ((function6)next.mremap)(address, size, new_size, flags, wanted, 0);
    if (result != FAILED && size && has_samples)
        tell(NEWS_UNMAP, address, size, result, new_size);
    return result;
}
