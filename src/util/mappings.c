/* Looks up mappings in /proc/self/maps. */
#include "util/mappings.h"

#include "util/error.h"
#include "util/linux.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { READABLE = 1, WRITABLE = 2 }; /* as the kernel's PROCMAP_QUERY_VMA_* */

/* The kernel's struct procmap_query, which headers before Linux 6.11 lack. */
struct mapping {
    uint64_t struct_size, query_flags, query_address;
    uint64_t start, end, rights;
    uint64_t page_size, file_offset, inode;
    uint64_t unused[4];
};

#define QUERY_MAPPING _IOWR('f', 17, struct mapping)

/* Reads on, to the first line that ends after the address. */
static bool read_mapping(FILE *maps, struct mapping *mapping)
{
    char *line = NULL, *rest;
    size_t capacity = 0;

    while (mapping->end <= mapping->query_address && getdelim(&line, &capacity, '\n', maps) > 0) {
        mapping->start = strtoull(line, &rest, 16);
        mapping->end = strtoull(rest + 1, &rest, 16);
        mapping->rights = (rest[1] == 'r' ? READABLE : 0) | (rest[2] == 'w' ? WRITABLE : 0);
        for (int field = 0; field < 3 && rest; field++) /* skips the rights, offset and device */
            rest = strchr(rest + 1, ' ');
        mapping->inode = rest ? strtoull(rest, NULL, 10) : 0;
    }
    free(line);
    return mapping->start <= mapping->query_address && mapping->query_address < mapping->end;
}

/* The ioctl takes constant time. Older kernels lack it, and give only the text. */
static bool find_mapping(FILE *maps, uintptr_t address, struct mapping *mapping)
{
    *mapping = (struct mapping){.struct_size = sizeof *mapping, .query_address = address};
    return ioctl(fileno(maps), QUERY_MAPPING, mapping) == 0 || read_mapping(maps, mapping);
}

/* A file can be mapped beyond its end, where any access raises SIGBUS. */
static bool ends_beyond_file(const struct mapping *mapping, const char *memory, size_t size)
{
    const char *last = memory + min_size(size, mapping->end - (uintptr_t)memory) - 1;
    const char *page = last - (uintptr_t)last % (uintptr_t)getpagesize();

    return mapping->inode && madvise((void *)page, 1, MADV_POPULATE_READ) < 0 && errno == EFAULT;
}

int mappings_check(const void *memory, size_t size, bool for_writing)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    struct mapping mapping = {0};
    int rc = 0;

    if (!maps)
        return errno == ENOENT ? 0 : fail_errno("cannot open /proc/self/maps");
    for (size_t at = 0; at < size && rc == 0; at = mapping.end - (uintptr_t)memory) {
        if (!find_mapping(maps, (uintptr_t)memory + at, &mapping))
            rc = fail(EFAULT, "the memory at offset %zu is not mapped", at);
        else if (!(mapping.rights & (for_writing ? WRITABLE : READABLE | WRITABLE)))
            rc = fail(EFAULT, "the memory at offset %zu is %s", at,
                      mapping.rights & READABLE ? "read-only" : "not readable");
        else if (ends_beyond_file(&mapping, memory, size))
            rc = fail(EFAULT, "the memory at offset %zu maps a file that is too short", at);
    }
    fclose(maps);
    return rc;
}
