// The set of sampled blocks that are in use, which every free is checked against.
//
// It is a hash table of chains. A node is never unlinked, only emptied and used again, so each
// change is one atomic step, and a signal or a fork can come at any point.
#include <errno.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "shim.h"

struct node {
    _Atomic word block;
    struct node *rest;
};

enum { SLAB_NODES = (256 << 10) / sizeof(struct node) - 1 };

struct slab {
    atomic_size_t used;
    struct node nodes[SLAB_NODES];
};

_Atomic uint8_t occupancy[1 << BUCKET_BITS];
static _Atomic(struct node *) chains[1 << BUCKET_BITS];
static struct slab first_slab;
static _Atomic(struct slab *) slab = &first_slab;

static struct node *new_node(void) {
    for (;;) {
        struct slab *current = slab;
        size_t index = current->used++;
        if (index < SLAB_NODES)
            return &current->nodes[index];
        int saved = errno;
        long more = syscall(SYS_mmap, 0L, sizeof *current, (long)(PROT_READ | PROT_WRITE),
                            (long)(MAP_PRIVATE | MAP_ANONYMOUS), -1L, 0L);
        errno = saved;
        if (more == -1)
            return NULL;
        // If another thread has added one too, some of its pages are never touched.
        slab = (struct slab *)more;
    }
}

static void count(size_t bucket, int change) {
    uint8_t old = occupancy[bucket];
    while (old != UINT8_MAX &&
           !atomic_compare_exchange_weak(&occupancy[bucket], &old, old + change))
        continue;
}

static bool swap_in_chain(size_t bucket, word old, word new) {
    for (struct node *node = chains[bucket]; node; node = node->rest) {
        word expected = old;
        if (node->block == old && atomic_compare_exchange_strong(&node->block, &expected, new))
            return true;
    }
    return false;
}

bool remember(word block) {
    size_t bucket = bucket_of(block);
    // It is there already if its last free went past the shim.
    if (swap_in_chain(bucket, block, block))
        return true;
    if (!swap_in_chain(bucket, 0, block)) {
        struct node *node = new_node();
        if (!node)
            return false;
        node->block = block;
        node->rest = chains[bucket];
        while (!atomic_compare_exchange_weak(&chains[bucket], &node->rest, node))
            continue;
    }
    count(bucket, 1);
    return true;
}

bool forget(word block) {
    bool was_there = swap_in_chain(bucket_of(block), block, 0);
    if (was_there)
        count(bucket_of(block), -1);
    return was_there;
}
