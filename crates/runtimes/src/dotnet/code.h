// SPDX-License-Identifier: MIT OR Apache-2.0
// From an address to the function that holds it.
//
//     code map ─► fragment ─► section ─┬─► heap ─► nibble map ─► code header ─► its functions
//                                      ├─► module ─► ReadyToRunInfo ─► the image's functions
//                                      └─► stubs
//
// A method has a function for its body and one for each exception handler. Each function has its
// own unwind information, in Windows' format. Their addresses count from the section's start.
#pragma once
#include "memos.h"
#include "state.h"

// Leaves the address of the section that holds `address` in `at`. Returns zero if there is none.
OUTLINED int dotnet_look_up(struct walker *w, u64 address) {
    if (CANNOT_RUN(w))
        return 0;
    // Five levels each take a byte of the address. The lowest bit of a pointer is a flag.
    enum { TOP_SHIFT = 49, LAST_SHIFT = 17, MAX_FRAGMENTS = 40 };
    u64 next = DN->code_map, *fragment = w->machine.scratch;
    for (int shift = TOP_SHIFT; shift >= LAST_SHIFT; shift -= 8) {
        if (!dotnet_word(w, (next & ~1ULL) + 8 * (address >> shift & 255), &next))
            return dotnet_unreadable(w);
        if (next <= 1)
            return 0;
    }
    for (int i = 0; i < MAX_FRAGMENTS && next > 1; i++) {
        if (!host_read_metadata(w, next & ~1ULL, fragment, DOTNET_FRAGMENT_SECTION + 8))
            return dotnet_unreadable(w);
        u64 start = fragment[DOTNET_FRAGMENT_START / 8];
        if (address - start < fragment[DOTNET_FRAGMENT_END / 8] - start) {
            DN_STATE->at = fragment[DOTNET_FRAGMENT_SECTION / 8];
            return 1;
        }
        next = fragment[DOTNET_FRAGMENT_NEXT / 8];
    }
    return 0;
}

// Whether the word at `field` points to the `ReadyToRunInfo` of `module`, which it then reads.
INLINE int dotnet_read_image(struct walker *w, u64 module, u64 field) {
    struct dotnet_section *section = &DN_STATE->section;
    u64 *info = w->machine.scratch;
    if (!dotnet_word(w, field, &section->owner) ||
        !host_read_metadata(w, section->owner, info, DOTNET_INFO_COUNT + 8))
        return 0;
    section->table = info[DOTNET_INFO_FUNCTIONS / 8];
    section->count = (u32)info[DOTNET_INFO_COUNT / 8];
    return info[0] == module && info[DOTNET_INFO_HEADER / 8] - section->start < section->size;
}

// Reads the section at `at`. Returns zero unless it holds the frame.
OUTLINED int dotnet_read_section(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    enum { MAX_SLACK = 8 };
    struct dotnet_section *section = &DN_STATE->section;
    u64 *words = w->machine.scratch;
    if (!host_read_metadata(w, DN_STATE->at, words, DOTNET_SECTION_HEAP + 8))
        return 0;
    section->start = words[DOTNET_SECTION_START / 8];
    section->size = words[DOTNET_SECTION_END / 8] - section->start;
    section->flags = (u32)words[DOTNET_SECTION_FLAGS / 8];
    if (dotnet_address(w) - section->start >= section->size)
        return 0;
    if (section->flags & DOTNET_HOLDS_STUBS)
        return 1;
    _Static_assert(DOTNET_HEAP_MAP == DOTNET_HEAP_BASE + 8, "they are read together");
    if (section->flags & DOTNET_IS_HEAP)
        return host_read_metadata(w, words[DOTNET_SECTION_HEAP / 8] + DOTNET_HEAP_BASE,
                                  &section->owner, 16);
    u64 module = words[DOTNET_SECTION_MODULE / 8];
    for (u64 i = 0; i <= MAX_SLACK && i <= DN->ready_to_run_slack; i++)
        if (dotnet_read_image(w, module, module + DN->module_ready_to_run + 8 * i))
            return 1;
    return 0;
}

// Makes the frame's section the current one. Returns zero if it has none, or if the walk has ended.
OUTLINED int dotnet_open_section(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    struct dotnet_state *s = DN_STATE;
    u64 key = mix(w->reading.serial, dotnet_address(w) >> 17);
    s->at = dotnet_take_hint(w, key);
    if (s->at && dotnet_read_section(w))
        return 1;
    s->section.size = 0;
    if (!dotnet_look_up(w, dotnet_address(w)))
        return 0;
    if (!dotnet_read_section(w)) {
        s->section.size = 0;
        return dotnet_unreadable(w);
    }
    if (!(s->section.flags & (DOTNET_CAN_BE_FREED | DOTNET_HOLDS_STUBS)))
        dotnet_leave_hint(w, key, s->at);
    return 1;
}

// Starts a search of `count` functions, at the one whose index is `first`.
INLINE int dotnet_search(struct walker *w, u64 functions, u64 count, u64 first) {
    struct dotnet_state *s = DN_STATE;
    s->functions = functions;
    s->low = 0;
    s->high = s->count = count;
    s->at = first;
    return DOTNET_FIND_FUNCTION;
}

// The word before a method's code points to its header. Before a block of stubs it is a small
// number.
OUTLINED int dotnet_open_method(struct walker *w, u64 start) {
    if (CANNOT_RUN(w))
        return 0;
    enum { LAST_KIND_OF_STUB = 0xff };
    struct dotnet_state *s = DN_STATE;
    u64 header, *words = w->machine.scratch;
    if (!dotnet_word(w, start - 8, &header))
        return dotnet_unreadable(w);
    if (header <= LAST_KIND_OF_STUB)
        return DOTNET_LEAVE_STUB;
    _Static_assert(DOTNET_HEADER_COUNT == DOTNET_HEADER_METHOD + 8, "they are read together");
    if (!host_read_metadata(w, header + DOTNET_HEADER_METHOD, words, 12))
        return dotnet_unreadable(w);
    s->out.flags |= DOTNET_JIT;
    s->out.function = header;
    s->out.position = w->cursor.pc - start;
    s->object = words[0];
    int search = dotnet_search(w, header + DOTNET_HEADER_FUNCTIONS, (u32)words[1], 0);
    return s->section.flags & DOTNET_CAN_BE_FREED ? DOTNET_STAMP_METHOD : search;
}

// Goes back through a heap's map from the offset `at`. The map has a word for each 256 bytes, and
// in that a nibble for each 32, the highest first. A nibble is zero, or one more than the number of
// four-byte units before a method's start. From .NET 10, a word that lies wholly within a method
// holds the method's offset instead, and ends in a nibble above eight.
OUTLINED int dotnet_find_method(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    enum { MAX_WORDS = 1 << 14 };
    struct dotnet_state *s = DN_STATE;
    u64 offset = s->at, base = s->section.owner;
    u32 word;
    if (!host_read_metadata(w, s->section.table + offset / 256 * 4, &word, sizeof word))
        return dotnet_unreadable(w);
    if (word % 16 > 8)
        return dotnet_open_method(w, base + (word & ~15U) + 4 * (word % 16 - 9));
    word >>= 28 - offset / 32 % 8 * 4;
    if (word % 16 > offset % 32 / 4 + 1)
        word &= ~15U;
    for (int i = 0; i < 8 && word; i++, word >>= 4)
        if (word % 16)
            return dotnet_open_method(w, base + (offset / 32 - i) * 32 + 4 * (word % 16 - 1));
    if (offset < 256 || ++s->steps > MAX_WORDS)
        return finish(w, END_BAD_SCRIPT_FRAME);
    s->at = (offset & ~255ULL) - 1;
    return DOTNET_FIND_METHOD;
}

// Between an image's functions lie the stubs of its imports.
INLINE int dotnet_outside_functions(struct walker *w) {
    if (DN_STATE->section.flags & DOTNET_IS_HEAP)
        return finish(w, END_BAD_SCRIPT_FRAME);
    return DOTNET_LEAVE_STUB;
}

// One round of a binary search. A function has its start, its end unless this is arm64, and its
// unwind information.
OUTLINED int dotnet_find_function(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    struct dotnet_state *s = DN_STATE;
    int is_arm64 = host_arch(w)->has_link_register;
    u32 *entry = (u32 *)w->machine.scratch, bytes = is_arm64 ? 8 : 12;
    u64 index = s->at, offset = dotnet_address(w) - s->section.start;
    if (s->low >= s->high)
        return dotnet_outside_functions(w);
    int is_last = index + 1 == s->count;
    if (!host_read_metadata(w, s->functions + index * bytes, entry, is_last ? bytes : bytes + 4))
        return dotnet_unreadable(w);
    if (offset < entry[0] || (!is_last && offset >= (is_arm64 ? entry[2] : entry[3]))) {
        if (offset < entry[0])
            s->high = index;
        else
            s->low = index + 1;
        s->at = (s->low + s->high) / 2;
        return DOTNET_FIND_FUNCTION;
    }
    s->start = s->section.start + entry[0];
    s->size = entry[1] - entry[0];
    s->unwind_info = s->section.start + (is_arm64 ? entry[1] : entry[2]);
    if (!is_arm64 && offset >= entry[1])
        return dotnet_outside_functions(w);
    if (s->section.flags & DOTNET_IS_HEAP)
        s->out.flags |= index ? DOTNET_IS_HANDLER : 0;
    else
        s->out.stamp = index;
    s->at = w->cursor.pc;
    s->steps = 0;
    if (is_arm64)
        return DOTNET_ARM64_OPEN;
    return w->cursor.pc_is_return ? DOTNET_X86_BODY : DOTNET_X86_EPILOGUE;
}
