// Looking symbols up in the loaded files.
//
// `dlsym` would do, but it allocates, and it overwrites the error that `dlerror` holds for the
// program.
#include <link.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#include "shim.h"

struct tables {
    ElfW(Sym) * symbols;
    const char *strings;
    const uint32_t *gnu_hash, *hash;
    const ElfW(Half) * versions;
};

static struct span span_of(const struct dl_phdr_info *file) {
    struct span span = {UINTPTR_MAX, 0};
    for (const ElfW(Phdr) *h = file->dlpi_phdr; h < file->dlpi_phdr + file->dlpi_phnum; h++) {
        uintptr_t start = file->dlpi_addr + h->p_vaddr, end = start + h->p_memsz;
        if (h->p_type == PT_LOAD)
            span = (struct span){start < span.start ? start : span.start,
                                 end > span.end ? end : span.end};
    }
    return span;
}

static bool holds(const struct dl_phdr_info *file, const void *address) {
    return is_within(span_of(file), address);
}

static struct tables tables_of(const struct dl_phdr_info *file) {
    struct tables tables = {0};
    const ElfW(Dyn) *entry = NULL;
    for (const ElfW(Phdr) *h = file->dlpi_phdr; h < file->dlpi_phdr + file->dlpi_phnum; h++)
        if (h->p_type == PT_DYNAMIC)
            entry = (const void *)(file->dlpi_addr + h->p_vaddr);
    for (; entry && entry->d_tag != DT_NULL; entry++) {
        // glibc has added the file's base to these addresses, and musl has not.
        uintptr_t value = entry->d_un.d_ptr;
        void *address = (void *)(value < file->dlpi_addr ? value + file->dlpi_addr : value);
        if (entry->d_tag == DT_SYMTAB)
            tables.symbols = address;
        else if (entry->d_tag == DT_STRTAB)
            tables.strings = address;
        else if (entry->d_tag == DT_GNU_HASH)
            tables.gnu_hash = address;
        else if (entry->d_tag == DT_HASH)
            tables.hash = address;
        else if (entry->d_tag == DT_VERSYM)
            tables.versions = address;
    }
    return tables;
}

// A sanitizer intercepts `strcmp`, and may not be ready for it yet.
static bool is_same(const char *a, const char *b) {
    while (*a && *a == *b)
        a++, b++;
    return *a == *b;
}

static bool defines(const struct tables *tables, uint32_t index, const char *name) {
    enum { OLD_VERSION = 0x8000 };
    const ElfW(Sym) *symbol = &tables->symbols[index];
    return symbol->st_shndx != SHN_UNDEF && is_same(tables->strings + symbol->st_name, name) &&
           !(tables->versions && tables->versions[index] & OLD_VERSION);
}

static ElfW(Sym) * definition(const struct dl_phdr_info *file, const char *name) {
    struct tables tables = tables_of(file);
    const uint32_t *header = tables.gnu_hash;
    if (!header) {
        for (uint32_t index = 0; tables.hash && index < tables.hash[1]; index++)
            if (defines(&tables, index, name))
                return &tables.symbols[index];
        return NULL;
    }
    // The header gives the numbers of buckets, of unhashed symbols, and of words in a Bloom filter.
    const uint32_t *buckets = header + 4 + header[2] * 2, *chains = buckets + header[0] - header[1];
    uint32_t hash = 5381;
    for (const char *c = name; *c; c++)
        hash = hash * 33 + (uint8_t)*c;
    for (uint32_t index = header[0] ? buckets[hash % header[0]] : 0; index; index++) {
        if ((chains[index] | 1) == (hash | 1) && defines(&tables, index, name))
            return &tables.symbols[index];
        if (chains[index] & 1)
            break;
    }
    return NULL;
}

struct search {
    const char *name;
    // The search begins after the file that holds this address, if there is one.
    const void *after;
    void *found;
};

static int search_file(struct dl_phdr_info *file, size_t size, void *argument) {
    (void)size;
    struct search *search = argument;
    if (search->after) {
        search->after = holds(file, search->after) ? NULL : search->after;
        return 0;
    }
    const ElfW(Sym) *symbol = definition(file, search->name);
    if (!symbol)
        return 0;
    search->found = (void *)(file->dlpi_addr + symbol->st_value);
    if (ELF64_ST_TYPE(symbol->st_info) == STT_GNU_IFUNC)
        search->found = (void *)((function3)search->found)(getauxval(AT_HWCAP), 0, 0);
    return 1;
}

void *find_first(const char *name) {
    struct search search = {name, NULL, NULL};
    dl_iterate_phdr(search_file, &search);
    return search.found;
}

void *find_next(const char *name) {
    struct search search = {name, &next, NULL};
    dl_iterate_phdr(search_file, &search);
    return search.found;
}

static int find_span(struct dl_phdr_info *file, size_t size, void *argument) {
    (void)size;
    struct span *span = argument;
    bool is_found = holds(file, (void *)span->start);
    if (is_found)
        *span = span_of(file);
    return is_found;
}

struct span file_at(const void *address) {
    struct span span = {(uintptr_t)address, 0};
    return dl_iterate_phdr(find_span, &span) ? span : (struct span){0};
}

static int withdraw_from(struct dl_phdr_info *file, size_t size, void *name) {
    (void)size;
    if (!holds(file, &next))
        return 0;
    // The symbols lie in the file's first segment, which holds no code.
    static int failure = 1;
    if (failure > 0)
        failure =
            mprotect((void *)file->dlpi_addr, file->dlpi_phdr[0].p_memsz, PROT_READ | PROT_WRITE);
    ElfW(Sym) *symbol = definition(file, name);
    if (symbol && !failure)
        symbol->st_value = symbol->st_shndx = 0;
    return 1;
}

void withdraw(const char *name) {
    dl_iterate_phdr(withdraw_from, (void *)name);
}
