// A library that is preloaded in front of a program's allocator, and passes every call on to it.
//
// It decides which allocations are sampled, and fires a probe only for those and for their frees.
// It takes no lock, allocates nothing from the allocator and has no thread or descriptor, so it is
// safe wherever the allocator is. Without a listener, its probe is an instruction that does
// nothing.
#pragma once
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EXPORTED __attribute__((visibility("default")))
#define INTERNAL extern __attribute__((visibility("hidden")))
#define COLD __attribute__((noinline, cold))
#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define CALLER __builtin_return_address(0)

// Every function that is passed on takes at most six integers or pointers, and returns at most one.
typedef uintptr_t word;
typedef word (*function1)(word);
typedef word (*function3)(word, word, word);
typedef word (*function6)(word, word, word, word, word, word);

// clang-format off
// The C library has all of these.
#define BASIC_FUNCTIONS(X)                                                                         \
    X(malloc) X(calloc) X(realloc) X(free) X(memalign) X(aligned_alloc) X(posix_memalign)          \
    X(valloc) X(mmap) X(munmap) X(mremap)

// A program can lack any of the others. These take the size first.
#define ALLOCATING_OPERATORS(X)                                                                    \
    X(_Znwm) X(_Znam) X(_ZnwmRKSt9nothrow_t) X(_ZnamRKSt9nothrow_t) X(_ZnwmSt11align_val_t)        \
    X(_ZnamSt11align_val_t) X(_ZnwmSt11align_val_tRKSt9nothrow_t)                                  \
    X(_ZnamSt11align_val_tRKSt9nothrow_t)

// These take the block first.
#define FREEING_FUNCTIONS(X)                                                                       \
    X(free_sized) X(free_aligned_sized) X(dallocx) X(sdallocx) X(_ZdlPv) X(_ZdaPv) X(_ZdlPvm)      \
    X(_ZdaPvm) X(_ZdlPvRKSt9nothrow_t) X(_ZdaPvRKSt9nothrow_t) X(_ZdlPvSt11align_val_t)            \
    X(_ZdaPvSt11align_val_t) X(_ZdlPvmSt11align_val_t) X(_ZdaPvmSt11align_val_t)                   \
    X(_ZdlPvSt11align_val_tRKSt9nothrow_t) X(_ZdaPvSt11align_val_tRKSt9nothrow_t)
// clang-format on

#define OPTIONAL_FUNCTIONS(X) ALLOCATING_OPERATORS(X) FREEING_FUNCTIONS(X) X(pvalloc) X(rallocx)

// The definitions that the program would have called. All are null until `start` has run.
#define FIELD(name) void *name;
INTERNAL struct next { BASIC_FUNCTIONS(FIELD) OPTIONAL_FUNCTIONS(FIELD) } next;

// start.c

// Finds the next definitions, unless it has. Returns false to a call that the search itself makes.
bool start(void);

// The addresses of a loaded file.
struct span {
    uintptr_t start, end;
};

static inline bool is_within(struct span span, const void *address) {
    return span.start <= (uintptr_t)address && (uintptr_t)address < span.end;
}

// The file that has the next `malloc`, unless that is the C library.
INTERNAL struct span allocator;

static inline bool is_in_allocator(const void *address) {
    return is_within(allocator, address);
}

// Whether a call from here is one allocation function calling another, which must not count twice.
bool is_nested(const void *caller);

// symbols.c

// The first definition of `name` in the program, or in what is loaded after the shim.
void *find_first(const char *name);
void *find_next(const char *name);

// The loaded file that holds `address`.
struct span file_at(const void *address);

// Takes back the shim's own definition of `name`, so that libraries which are loaded later bind as
// they would without it.
void withdraw(const char *name);

// sampling.c

enum news { NEWS_BLOCK, NEWS_FREE, NEWS_MAPPING, NEWS_UNMAP };

INTERNAL _Thread_local struct thread {
    // The bytes until the next sample. It is zero until the thread's first call.
    size_t left;
    uint64_t random;
    // Whether it is in a call that has been counted, and that may call `malloc` or `mmap` in turn.
    bool is_inside;
} thread;

// Makes such a call, which must not throw.
#define INSIDE(call)                                                                               \
    ({                                                                                             \
        bool was_inside = thread.is_inside;                                                        \
        thread.is_inside = true;                                                                   \
        word result = call;                                                                        \
        thread.is_inside = was_inside;                                                             \
        result;                                                                                    \
    })

// Whether the program has an allocator of its own in front of the shim, which then only passes
// calls on.
INTERNAL bool is_bypassed;

// Counts `size` bytes and returns true, unless they may be due for a sample.
static inline bool passes(size_t size) {
    bool is_short = size < thread.left;
    if (LIKELY(is_short))
        thread.left -= size;
    return is_short;
}

// For a size that has not passed: whether it is sampled.
bool is_sampled(size_t size, const void *caller);

// Whether a call from here counts, and unspool is listening.
bool is_heard(const void *caller);

// Tells of a sampled allocation, if it has succeeded. Returns `block`.
word note_block(word block, size_t size);

// Tells of a free, if the block was sampled. This must come first, since the address is then
// reused. Returns whether it was sampled.
bool note_free(word block);

// Tells that the block of such a free is still there.
void take_back_free(word block);

// Makes a `call` that frees `block` and allocates `size` bytes, or else fails and leaves the block.
#define RESIZE(block, size, call)                                                                  \
    ({                                                                                             \
        bool was_sampled = !LIKELY(!may_be_sampled(block)) && note_free(block);                    \
        word resized = call;                                                                       \
        if (was_sampled && !resized && size)                                                       \
            take_back_free(block);                                                                 \
        resized;                                                                                   \
    })

void tell(enum news news, word address, size_t size, word new_address, size_t new_size);

// Gives a child a sequence of samples of its own.
void reseed(void);

// live.c

enum { BUCKET_BITS = 16 };

// How many sampled blocks each bucket has. At its highest value, a count stays.
INTERNAL _Atomic uint8_t occupancy[1 << BUCKET_BITS];

// Neighbouring blocks have neighbouring buckets, so that a run of frees stays in a few cache lines.
static inline size_t bucket_of(word block) {
    return ((block >> 4) + (block >> (4 + BUCKET_BITS)) * 0x9e37) % (1 << BUCKET_BITS);
}

static inline bool may_be_sampled(word block) {
    return atomic_load_explicit(&occupancy[bucket_of(block)], memory_order_relaxed);
}

// Adds a block to the set of sampled ones. Fails only if there is no memory.
bool remember(word block);

// Takes a block out of that set. Returns whether it was in it.
bool forget(word block);

// python.c

void hook_python(void);
