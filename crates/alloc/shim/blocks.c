// `malloc` and its relatives, and C++'s operators.
//
// A call that is not sampled costs a subtraction or one lookup, and ends in a jump to the
// allocator.
#include <errno.h>

#include "shim.h"

#define NEXT(name) ((function3)next.name)

// The rest of a call that has not passed. A thread's first call is one, so `start` has run for the
// others.
static COLD word allocate(word a, word b, size_t size, void *const *function, const void *caller) {
    if (!start())
        return 0;
    bool is_noted = is_sampled(size, caller);
    word block = INSIDE(((function3)*function)(a, b, 0));
    return is_noted ? note_block(block, size) : block;
}

// musl's `calloc`, for one, calls `malloc`.
#define ALLOCATE(name, size, a, b)                                                                 \
    (LIKELY(passes(size)) ? INSIDE(NEXT(name)(a, b, 0)) : allocate(a, b, size, &next.name, CALLER))

EXPORTED word malloc(size_t size) {
    return LIKELY(passes(size)) ? ((function1)next.malloc)(size)
                                : allocate(size, 0, size, &next.malloc, CALLER);
}

EXPORTED word calloc(size_t count, size_t size) {
    // If the product overflows, the call fails, and nothing is noted.
    return ALLOCATE(calloc, count * size, count, size);
}

EXPORTED word valloc(size_t size) {
    return ALLOCATE(valloc, size, size, 0);
}

EXPORTED word memalign(size_t alignment, size_t size) {
    return ALLOCATE(memalign, size, alignment, size);
}

EXPORTED word aligned_alloc(size_t alignment, size_t size) {
    return ALLOCATE(aligned_alloc, size, alignment, size);
}

EXPORTED int posix_memalign(word *block, size_t alignment, size_t size) {
    if (LIKELY(passes(size)))
        return INSIDE(NEXT(posix_memalign)((word)block, alignment, size));
    if (!start())
        return ENOMEM;
    bool is_noted = is_sampled(size, CALLER);
    int error = INSIDE(NEXT(posix_memalign)((word)block, alignment, size));
    if (is_noted && !error)
        note_block(*block, size);
    return error;
}

// It counts as a free and a new allocation.
EXPORTED word realloc(word block, size_t size) {
    return RESIZE(block, size, ALLOCATE(realloc, size, block, size));
}

// An allocator's own would not come back through `realloc`.
EXPORTED word reallocarray(word block, size_t count, size_t each) {
    size_t size;
    if (__builtin_mul_overflow(count, each, &size)) {
        errno = ENOMEM;
        return 0;
    }
    return RESIZE(block, size, ALLOCATE(realloc, size, block, size));
}

// A function that the program lacks is withdrawn, but a weak reference can have been bound to it
// before then. Such a call goes to the C library's nearest function.
static COLD void release(word block, word b, word c, void *const *function) {
    if (!start())
        return;
    note_free(block);
    ((function3)(*function ?: next.free))(block, b, c);
}

#define DEFINE_FREEING(name)                                                                       \
    EXPORTED void name(word block, word b, word c) {                                               \
        function3 function = NEXT(name);                                                           \
        if (LIKELY(function && !may_be_sampled(block)))                                            \
            function(block, b, c);                                                                 \
        else                                                                                       \
            release(block, b, c, &next.name);                                                      \
    }
DEFINE_FREEING(free)
FREEING_FUNCTIONS(DEFINE_FREEING)

EXPORTED word pvalloc(size_t size) {
    return start() && next.pvalloc ? ALLOCATE(pvalloc, size, size, 0) : 0;
}

static COLD word allocate_object(word size, word b, word c, void *const *function,
                                 const void *caller) {
    if (!start())
        return 0;
    if (!is_in_allocator(*function))
        return ((function3)(*function ?: next.malloc))(size, b, c);
    bool is_noted = !passes(size) && is_sampled(size, caller);
    word block = ((function3)*function)(size, b, c);
    // This keeps the call from becoming a jump, as below.
    __asm__ volatile("");
    return is_noted ? note_block(block, size) : block;
}

// C++'s own operators call `malloc`, so they are passed on and that call counts. An allocator's are
// counted here. One of those may jump to `malloc`, which must then see the shim as its caller.
#define DEFINE_OPERATOR(name)                                                                      \
    EXPORTED word name(size_t size, word b, word c) {                                              \
        function3 function = NEXT(name);                                                           \
        if (function && !is_in_allocator(function))                                                \
            return function(size, b, c);                                                           \
        if (!LIKELY(function && passes(size)))                                                     \
            return allocate_object(size, b, c, &next.name, CALLER);                                \
        word block = function(size, b, c);                                                         \
        __asm__ volatile("");                                                                      \
        return block;                                                                              \
    }
ALLOCATING_OPERATORS(DEFINE_OPERATOR)

// jemalloc's. Its `mallocx` is left alone, since programs look for that to tell which allocator
// they have.
EXPORTED word rallocx(word block, size_t size, word flags) {
    if (!start())
        return 0;
    bool is_noted = !passes(size) && is_sampled(size, CALLER);
    word moved =
        RESIZE(block, size, ((function3)(next.rallocx ?: next.realloc))(block, size, flags));
    return is_noted ? note_block(moved, size) : moved;
}
