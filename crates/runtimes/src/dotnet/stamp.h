// SPDX-License-Identifier: MIT OR Apache-2.0
// The stamp of code that can be freed. method.rs works out the same.
//
// The next method often gets every address that the last one had, and the same row number. So the
// stamp of a dynamic method has its name, and that of any other has the ID that the compiler gave
// its module. That ID is the first GUID in the metadata.
#pragma once
#include "state.h"

INLINE void dotnet_add_to_stamp(struct walker *w, u64 word) {
    DN_STATE->out.stamp = mix(DN_STATE->out.stamp, word);
}

OUTLINED int dotnet_stamp_name(struct walker *w, u64 name) {
    if (CANNOT_RUN(w))
        return 0;
    const u64 ones = 0x0101010101010101;
    for (u64 at = 0; name && at < DOTNET_NAME_BYTES; at += 8) {
        u64 word;
        if (!dotnet_word(w, name + at, &word))
            return 0;
        // Its lowest bit is the top one of the first zero byte.
        u64 zeros = (word - ones) & ~word & ones << 7;
        dotnet_add_to_stamp(w, word & (zeros ^ (zeros - 1)));
        if (zeros)
            break;
    }
    return 1;
}

// Where a PE file has what is meant for the offset `wanted`. `sections` is its table of those.
OUTLINED int dotnet_file_offset(struct walker *w, u64 sections, u64 wanted) {
    if (CANNOT_RUN(w))
        return 0;
    enum { SECTION_BYTES = 40, MAX_SECTIONS = 8 };
    // Its size and its offset in memory, and then the same in the file.
    u32 *section = (u32 *)w->machine.scratch;
    for (u64 i = 0; i < MAX_SECTIONS; i++) {
        if (!host_read_metadata(w, sections + SECTION_BYTES * i + 8, section, 16))
            break;
        if (wanted - section[1] < section[0])
            return wanted - section[1] + section[3];
    }
    return 0;
}

// Leaves the address of the metadata in `object`. The file at `image` can be mapped as it is, or
// section by section.
OUTLINED int dotnet_find_metadata(struct walker *w, u64 image) {
    if (CANNOT_RUN(w))
        return 0;
    enum { PE32 = 0x10b, CLI_DIRECTORY = 14, CLI_HEADER_BYTES = 72 };
    u32 start, directory, cli[3];
    u16 header[3]; // The size of the optional header, some flags, and that header's format.
    if (!host_read_metadata(w, image + 0x3c, &start, sizeof start) ||
        !host_read_metadata(w, image + start + 20, header, sizeof header))
        return 0;
    u64 optional = image + start + 24, sections = optional + header[0];
    u64 directories = optional + (header[2] == PE32 ? 96 : 112);
    if (!host_read_metadata(w, directories + 8 * CLI_DIRECTORY, &directory, sizeof directory))
        return 0;
    u32 in_file = dotnet_file_offset(w, sections, directory);
    if (host_read_metadata(w, image + in_file, cli, sizeof cli) && cli[0] == CLI_HEADER_BYTES) {
        DN_STATE->object = image + (u32)dotnet_file_offset(w, sections, cli[2]);
        return 1;
    }
    if (!host_read_metadata(w, image + directory, cli, sizeof cli))
        return 0;
    DN_STATE->object = image + cli[2];
    return cli[0] == CLI_HEADER_BYTES;
}

// The metadata starts with a list of streams, each with an offset, a size and a name.
OUTLINED int dotnet_stamp_metadata(struct walker *w, u64 metadata) {
    if (CANNOT_RUN(w))
        return 0;
    enum { GUID_STREAM = '#' | 'G' << 8 | 'U' << 16 | 'I' << 24 };
    u32 *words = (u32 *)w->machine.scratch;
    u64 id;
    if (!host_read_metadata(w, metadata, words, 8 * SCRATCH_WORDS))
        return 0;
    for (int i = 2; i < 2 * SCRATCH_WORDS; i++) {
        if (words[i] != GUID_STREAM)
            continue;
        if (!dotnet_word(w, metadata + words[i - 2], &id))
            return 0;
        dotnet_add_to_stamp(w, id);
        break;
    }
    return 1;
}

// Each of these steps leads on to the search for the function, unless something is unreadable.
INLINE int dotnet_end_stamp(struct walker *w, int was_read) {
    return was_read ? DOTNET_FIND_FUNCTION : dotnet_unreadable(w);
}

OUTLINED int dotnet_stamp_module(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    struct dotnet_state *s = DN_STATE;
    u64 image = s->object, emitted = 0;
    for (int i = 0; i < DOTNET_IMAGE_LINKS && image && DN->module_image[i]; i++)
        if (!dotnet_word(w, image + DN->module_image[i], &image))
            return dotnet_unreadable(w);
    if (image)
        return dotnet_end_stamp(w, dotnet_find_metadata(w, image) &&
                                       dotnet_stamp_metadata(w, s->object));
    if (DN->module_metadata && !dotnet_word(w, s->object + DN->module_metadata, &emitted))
        return dotnet_unreadable(w);
    return dotnet_end_stamp(w,
                            !emitted || dotnet_stamp_metadata(w, emitted + DOTNET_METADATA_BYTES));
}

OUTLINED int dotnet_stamp_method(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    struct dotnet_state *s = DN_STATE;
    u64 method = s->object, bounds, head, word;
    u16 tokens;
    if (!dotnet_word(w, s->functions, &bounds) || !dotnet_word(w, method, &head))
        return dotnet_unreadable(w);
    s->out.flags |= DOTNET_IS_COLLECTIBLE | (w->reading.resumed ? DOTNET_IS_LATE : 0);
    s->out.stamp = mix(method, bounds);
    if ((head >> 8 * DOTNET_METHOD_FLAGS & DOTNET_IS_DYNAMIC) == DOTNET_IS_DYNAMIC)
        return dotnet_end_stamp(w, dotnet_word(w, method + DN->dynamic_name, &word) &&
                                       dotnet_stamp_name(w, word));
    u64 chunk = method - 8 * (head >> 8 * DOTNET_METHOD_CHUNK & 255) - DOTNET_CHUNK_BYTES;
    u64 mask = (1 << DOTNET_TOKEN_BITS) - 1;
    if (!host_read_metadata(w, chunk + DOTNET_CHUNK_TOKENS, &tokens, sizeof tokens) ||
        !dotnet_word(w, chunk + DOTNET_CHUNK_TYPE, &word) ||
        !dotnet_word(w, word + DOTNET_TYPE_MODULE, &s->object))
        return dotnet_unreadable(w);
    dotnet_add_to_stamp(w, (tokens & mask) << DOTNET_TOKEN_BITS | (head & mask));
    return DOTNET_STAMP_MODULE;
}
