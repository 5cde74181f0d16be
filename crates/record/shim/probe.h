// USDT probes, as SystemTap's note format describes them. <sys/sdt.h> would do the same, but
// building unspool should need no package for one macro.
#pragma once

// The kernel counts a probe's listeners here.
#define SEMAPHORE(name) unspool_##name##_semaphore
#define DEFINE_SEMAPHORE(name)                                                                     \
    __attribute__((section(".probes"))) volatile unsigned short SEMAPHORE(name)

// The compiler spells each operand's register as the note wants it, on any architecture.
// clang-format off
#define PROBE(name, spelling, ...)                                                                 \
    __asm__ volatile(                                                                              \
        "990: nop\n"                                                                               \
        ".pushsection .note.stapsdt, \"\", \"note\"\n"                                             \
        ".balign 4\n"                                                                              \
        ".4byte 992f - 991f, 994f - 993f, 3\n"                                                     \
        "991: .asciz \"stapsdt\"\n"                                                                \
        "992: .balign 4\n"                                                                         \
        "993: .8byte 990b, 0, unspool_" #name "_semaphore\n"                                       \
        ".asciz \"unspool\", \"" #name "\", \"" spelling "\"\n"                                    \
        "994: .balign 4\n"                                                                         \
        ".popsection\n"                                                                            \
        : : __VA_ARGS__ : "memory")
// clang-format on
