// NVTX ranges. NVTX calls the shim directly, so ranges are known before unspool attaches.

#include <stdlib.h>
#include <string.h>

#include "nvtx.h"
#include "shim.h"

enum { MAX_DEPTH = 16, TEXT_BYTES = 120, MAX_REGISTERED_BYTES = 16 << 20 };

static _Thread_local struct thread {
    struct range {
        const void *domain;
        char text[TEXT_BYTES];
    } ranges[MAX_DEPTH];
    // Ranges beyond MAX_DEPTH are only counted.
    uint32_t depth;
    // What unspool was last told, and in which session.
    uint32_t number, session;
    bool has_changed;
} thread;

// What stands for the text, or the ranges, that did not fit.
static const char CUT[] = "…";

// Cuts the text to fit, and writes `?` for a wide character that is not ASCII.
static void copy_text(char *to, int type, const void *from) {
    size_t length = 0;
    bool is_cut = false;
    if (from && type == TEXT_WIDE) {
        for (const wchar_t *wide = from; wide[length] && length < TEXT_BYTES - 1; length++)
            to[length] = (uint32_t)wide[length] < 128 ? (char)wide[length] : '?';
        is_cut = ((const wchar_t *)from)[length] != 0;
    } else if (from && (type == TEXT_NARROW || type == TEXT_REGISTERED)) {
        length = strnlen(from, TEXT_BYTES - 1);
        memcpy(to, from, length);
        is_cut = ((const char *)from)[length] != 0;
    }
    to[length] = 0;
    if (is_cut)
        memcpy(to + TEXT_BYTES - sizeof CUT, CUT, sizeof CUT);
}

// NVTX returns the level of the range within its domain.
static int level_in(const void *domain) {
    int level = 0;
    for (uint32_t i = 0; i < thread.depth && i < MAX_DEPTH; i++)
        level += thread.ranges[i].domain == domain;
    return level + (thread.depth > MAX_DEPTH ? thread.depth - MAX_DEPTH : 0);
}

static int push(const void *domain, int type, const void *text) {
    int level = level_in(domain);
    if (thread.depth < MAX_DEPTH) {
        thread.ranges[thread.depth].domain = domain;
        copy_text(thread.ranges[thread.depth].text, type, text);
    }
    thread.has_changed |= thread.depth++ <= MAX_DEPTH;
    return level;
}

// Each domain has its own stack, so the range that ends need not be the last.
static int pop_in(const void *domain) {
    if (thread.depth <= MAX_DEPTH) {
        uint32_t after = thread.depth;
        while (after > 0 && thread.ranges[after - 1].domain != domain)
            after--;
        if (after == 0)
            return -1;
        struct range *rest = thread.ranges + after;
        memmove(rest - 1, rest, (thread.depth - after) * sizeof *rest);
    }
    thread.has_changed |= --thread.depth <= MAX_DEPTH;
    return level_in(domain);
}

static int push_in(const void *domain, const struct nvtx_event *event) {
    return event ? push(domain, event->text_type, event->text) : push(domain, 0, NULL);
}

static int push_event(const struct nvtx_event *event) {
    return push_in(NULL, event);
}

static int push_narrow(const char *text) {
    return push(NULL, TEXT_NARROW, text);
}

static int push_wide(const wchar_t *text) {
    return push(NULL, TEXT_WIDE, text);
}

static int pop(void) {
    return pop_in(NULL);
}

// NVTX never frees a registered string. Its handle is a copy of it.
static const char *keep(int type, const void *text) {
    static atomic_size_t kept;
    char copy[TEXT_BYTES];
    copy_text(copy, type, text);
    return atomic_fetch_add(&kept, sizeof copy) < MAX_REGISTERED_BYTES ? strdup(copy) : NULL;
}

static const char *register_narrow(const void *domain, const char *text) {
    (void)domain;
    return keep(TEXT_NARROW, text);
}

static const char *register_wide(const void *domain, const wchar_t *text) {
    (void)domain;
    return keep(TEXT_WIDE, text);
}

// Domains with the same name are the same, so the handle is the name's FNV hash.
static uint64_t domain_of(int type, const void *name) {
    char text[TEXT_BYTES];
    copy_text(text, type, name);
    uint64_t hash = 0xcbf29ce484222325;
    for (const char *letter = text; *letter; letter++)
        hash = (hash ^ (uint8_t)*letter) * 0x100000001b3;
    return hash;
}

static uint64_t create_narrow(const char *name) {
    return domain_of(TEXT_NARROW, name);
}

static uint64_t create_wide(const wchar_t *name) {
    return domain_of(TEXT_WIDE, name);
}

// Each library that holds NVTX's headers calls this once.
EXPORTED int InitializeInjectionNvtx2(const struct nvtx_callbacks *(*get_export)(uint32_t)) {
    static const struct {
        unsigned module, slot;
        void *function;
    } HOOKS[] = {
        {MODULE_CORE, CORE_PUSH, push_event},
        {MODULE_CORE, CORE_PUSH_NARROW, push_narrow},
        {MODULE_CORE, CORE_PUSH_WIDE, push_wide},
        {MODULE_CORE, CORE_POP, pop},
        {MODULE_DOMAINS, DOMAINS_PUSH, push_in},
        {MODULE_DOMAINS, DOMAINS_POP, pop_in},
        {MODULE_DOMAINS, DOMAINS_REGISTER_NARROW, register_narrow},
        {MODULE_DOMAINS, DOMAINS_REGISTER_WIDE, register_wide},
        {MODULE_DOMAINS, DOMAINS_CREATE_NARROW, create_narrow},
        {MODULE_DOMAINS, DOMAINS_CREATE_WIDE, create_wide},
    };
    const struct nvtx_callbacks *callbacks = get_export(EXPORT_CALLBACKS);
    if (!callbacks || callbacks->size < sizeof *callbacks)
        return 0;
    for (size_t i = 0; i < COUNT(HOOKS); i++) {
        any_fn ***slots = NULL;
        unsigned last = 0, slot = HOOKS[i].slot;
        if (callbacks->get_slots(HOOKS[i].module, &slots, &last) && slot <= last && slots[slot])
            *slots[slot] = HOOKS[i].function;
    }
    return 1;
}

// Sends the thread's open ranges, as `outer/inner`.
__attribute__((noinline)) static void announce(void) {
    struct {
        struct name_item name;
        char rest[MAX_DEPTH * TEXT_BYTES + sizeof CUT + 4 + sizeof(struct range_item)];
    } message = {.name.kind = ITEM_NAME};
    char *end = message.rest;
    for (uint32_t i = 0; i < thread.depth && i < MAX_DEPTH; i++) {
        if (i > 0)
            *end++ = '/';
        end = stpcpy(end, thread.ranges[i].text);
    }
    if (thread.depth > MAX_DEPTH)
        end = stpcpy(stpcpy(end, "/"), CUT);
    message.name.length = end - message.rest;
    size_t padded = (message.name.length + 3) & ~(size_t)3;
    struct range_item range = {.kind = ITEM_RANGE, .number = thread.number};
    memcpy(message.rest + padded, &range, sizeof range);
    if (SEMAPHORE(message))
        PROBE_MESSAGE(&message, sizeof message.name + padded + sizeof range);
}

// The number of the range that this thread is in, or 0. unspool has been told what it stands for.
uint32_t range_announce(uint32_t session) {
    if (thread.depth == 0)
        return 0;
    if (thread.has_changed || thread.session != session) {
        thread.has_changed = false;
        thread.session = session;
        thread.number = thread.number % (MAX_RANGES - 1) + 1;
        announce();
    }
    return thread.number;
}
