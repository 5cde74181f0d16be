// SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0-only
// A task iterator that gives the registers which a thread saved when it entered the kernel.
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

char LICENSE[] SEC("license") = "Dual MIT/GPL";

// The kernel's types, cut down to the fields in use. CO-RE finds their offsets at load time.
#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

#if defined(__TARGET_ARCH_x86)
#define GENERAL_WORDS 21
#define THREAD_POINTER fsbase
struct thread_struct {
    unsigned long fsbase;
};
#else
#define GENERAL_WORDS 34
#define THREAD_POINTER uw.tp_value
struct thread_struct {
    struct {
        unsigned long tp_value;
    } uw;
};
#endif

struct task_struct {
    struct thread_struct thread;
};

struct bpf_iter_meta {
    struct seq_file *seq;
};

struct bpf_iter__task {
    struct bpf_iter_meta *meta;
    struct task_struct *task;
};

#pragma clang attribute pop

// Writes the start of `struct pt_regs`, which is laid out as ptrace's NT_PRSTATUS is, and then the
// thread pointer.
SEC("iter/task")
int saved_registers(struct bpf_iter__task *context) {
    struct task_struct *task = context->task;
    __u64 words[GENERAL_WORDS + 1];
    if (!task || bpf_probe_read_kernel(words, GENERAL_WORDS * 8, (void *)bpf_task_pt_regs(task)))
        return 0;
    words[GENERAL_WORDS] = task->thread.THREAD_POINTER;
    bpf_seq_write(context->meta->seq, words, sizeof words);
    return 0;
}
