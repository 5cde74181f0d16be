// What keeps a compiler from changing a workload's chain of calls.
#pragma once

#ifdef __clang__
#define FRAME __attribute__((noinline))
#else
#define FRAME __attribute__((noipa))
#endif
#define KEEP(p) __asm__ volatile("" ::"r"(p) : "memory")
// Placed after a call, this keeps the call from becoming a jump.
#define NO_TAIL() __asm__ volatile("" ::: "memory")
#define CALL(call) ({ call; NO_TAIL(); })
