// CPython's own allocator, which cuts small objects out of large arenas and never shows them to
// `malloc`.
//
// The shim wraps it through `PyMem_SetAllocator`, as `tracemalloc` does, so Python's memory stays
// as it is. If PYTHONMALLOC names another allocator, Python drops these hooks when it starts.
#include "shim.h"

// `PyMemAllocatorEx` and `PyMemAllocatorDomain`, in cpython/pymem.h.
struct allocator {
    void *context;
    word (*malloc)(void *context, size_t size);
    word (*calloc)(void *context, size_t count, size_t size);
    word (*realloc)(void *context, word block, size_t size);
    void (*free)(void *context, word block);
};
enum { DOMAIN_MEM = 1, DOMAIN_OBJECT = 2 };

#define COUNTED(size, call)                                                                        \
    (LIKELY(passes(size)) || !is_sampled(size, CALLER) ? INSIDE(call)                              \
                                                       : note_block(INSIDE(call), size))

static word python_malloc(void *context, size_t size) {
    const struct allocator *real = context;
    return COUNTED(size, real->malloc(real->context, size));
}

static word python_calloc(void *context, size_t count, size_t size) {
    const struct allocator *real = context;
    return COUNTED(count * size, real->calloc(real->context, count, size));
}

static word python_realloc(void *context, word block, size_t size) {
    const struct allocator *real = context;
    return RESIZE(block, size, COUNTED(size, real->realloc(real->context, block, size)));
}

static void python_free(void *context, word block) {
    const struct allocator *real = context;
    if (!LIKELY(!may_be_sampled(block)))
        note_free(block);
    real->free(real->context, block);
}

void hook_python(void) {
    static struct allocator reals[DOMAIN_OBJECT + 1];
    void (*get)(int, struct allocator *) = find_first("PyMem_GetAllocator");
    void (*set)(int, struct allocator *) = find_first("PyMem_SetAllocator");
    for (int domain = DOMAIN_MEM; get && set && domain <= DOMAIN_OBJECT; domain++) {
        get(domain, &reals[domain]);
        set(domain, &(struct allocator){&reals[domain], python_malloc, python_calloc,
                                        python_realloc, python_free});
    }
}
