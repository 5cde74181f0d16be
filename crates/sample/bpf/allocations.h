// SPDX-License-Identifier: MIT OR Apache-2.0
// The two ways to learn of allocations: from the shim, which has chosen its samples itself, and
// from probes on an allocator's own functions, which fire for every call.
#pragma once
#include "blocks.h"

// `enum news` in the shim's shim.h.
enum { NEWS_BLOCK, NEWS_FREE, NEWS_MAPPING, NEWS_UNMAP };

static __noinline struct walker *take_news(void *registers) {
    u64 cookie = bpf_usdt_cookie(registers), news = argument(registers, 0);
    u64 address = argument(registers, 1), size = argument(registers, 2);
    u64 key = news == NEWS_BLOCK || news == NEWS_FREE ? block_key(address) : address;
    if (news == NEWS_BLOCK || news == NEWS_MAPPING)
        return begin_allocation(cookie, key, size);
    u64 new_start = argument(registers, 3);
    release(cookie_of(cookie).release_event, key, size, new_start, argument(registers, 4));
    return 0;
}

// Its arguments are the kind of news, an address, a size, and where a mapping has moved to.
WALKING_PROGRAM("usdt", alloc_news, void *, registers) {
    take_stack(take_news(registers));
    return 0;
}

// The outermost of an allocator's functions that a thread is in. They call each other.
struct open_call {
    // The stack pointer at its entry, or zero.
    u64 sp;
    u64 shape;
    u64 size;
    // Where `posix_memalign` puts its result, the range that `mremap` moves, or the sampled block
    // that `realloc` was given.
    u64 address;
    u64 old_size;
    // Whether `mmap` replaces what was there, and whether it makes memory that counts.
    u32 is_fixed;
    u32 is_wanted;
};

struct {
    __uint(type, BPF_MAP_TYPE_TASK_STORAGE);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, int);
    __type(value, struct open_call);
} alloc_calls SEC(".maps");

// From the kernel's uapi/asm-generic/mman-common.h.
enum { PROT_WRITE = 2, MAP_FIXED = 0x10, MAP_ANONYMOUS = 0x20 };

// No allocator uses more stack than this. A call that seems deeper is on another stack.
enum { MAX_NESTING_BYTES = 64 << 10 };

// Chooses with the chance 1 - exp(-size / interval), as a Poisson process over the bytes does.
__noinline int is_sampled(u64 size, u64 interval) {
    if (interval <= 1 || size >= 32 * interval)
        return 1;
    // In 31-bit fractions, a series gives the chance for a 32nd of the size. Each round doubles
    // that.
    u64 x = (size << 26) / interval, square = x * x >> 31, cube = square * x >> 31;
    u64 chance = x - square / 2 + cube / 6 - (cube * x >> 31) / 24;
    for (int round = 0; round < 5; round++)
        chance = 2 * chance - (chance * chance >> 31);
    return bpf_get_prandom_u32() / 2 < chance;
}

SEC("uprobe")
int alloc_entry(struct pt_regs *registers) {
    struct cookie cookie = cookie_of(bpf_get_attach_cookie(registers));
    u64 first = registers->first, second = registers->second, third = registers->third;
    u64 fourth = registers->fourth, sp = registers->sp, shape = cookie.shape;
    if (!is_recorded())
        return 0;
    // Once the call has freed the block, another thread can be given its address.
    if ((shape == CALL_FREE || shape == CALL_REALLOC) && first &&
        !release(cookie.release_event, block_key(first), 0, 0, 0))
        first = 0;
    if (shape == CALL_FREE)
        return 0;
    struct open_call *call = bpf_task_storage_get(&alloc_calls, bpf_get_current_task_btf(), 0,
                                                  BPF_LOCAL_STORAGE_GET_F_CREATE);
    if (!call || (call->sp && call->sp - sp < MAX_NESTING_BYTES))
        return 0;
    if (shape == CALL_MUNMAP) {
        if (second)
            release(cookie.release_event, first, second, 0, 0);
        return 0;
    }
    *call = (struct open_call){.sp = sp, .shape = shape, .address = first, .old_size = second};
    call->size = shape == CALL_MALLOC                                   ? first
                 : shape == CALL_CALLOC                                 ? first * second
                 : shape == CALL_POSIX_MEMALIGN || shape == CALL_MREMAP ? third
                                                                        : second;
    call->is_fixed = shape == CALL_MMAP && fourth & MAP_FIXED;
    call->is_wanted = shape != CALL_MMAP || (third & PROT_WRITE && fourth & MAP_ANONYMOUS);
    return 0;
}

static __noinline struct walker *end_call(u64 word, u64 result, u64 sp) {
    struct cookie cookie = cookie_of(word);
    struct open_call *call = bpf_task_storage_get(&alloc_calls, bpf_get_current_task_btf(), 0, 0);
    // An inner call returns to a deeper frame. On x86-64, a return also pops its address.
#if defined(__TARGET_ARCH_x86)
    sp -= 8;
#endif
    if (!call || !call->sp || sp < call->sp)
        return 0;
    call->sp = 0;
    if (call->shape == CALL_POSIX_MEMALIGN &&
        ((u32)result || bpf_probe_read_user(&result, sizeof result, (void *)call->address)))
        return 0;
    if (call->shape == CALL_REALLOC && !result && call->size && call->address)
        release(cookie.release_event, block_key(call->address), 0, call->address, 1);
    if (!result || result == ~0ULL)
        return 0;
    if (call->shape == CALL_MREMAP) {
        if (call->old_size)
            release(cookie.release_event, call->address, call->old_size, result, call->size);
        return 0;
    }
    if (call->is_fixed)
        release(cookie.release_event, result, call->size, 0, 0);
    // Every mapping is taken, since `mremap` can make a small one huge.
    if (!call->is_wanted || (call->shape != CALL_MMAP && !is_sampled(call->size, cookie.period)))
        return 0;
    return begin_allocation(word, call->shape == CALL_MMAP ? result : block_key(result),
                            call->size);
}

WALKING_PROGRAM("uretprobe", alloc_return, struct pt_regs *, registers) {
    u64 cookie = bpf_get_attach_cookie(registers);
    take_stack(end_call(cookie, registers->result, registers->sp));
    return 0;
}
