/* Where a process runs. */
#include "util/place.h"

#include "util/codec.h"
#include "util/secret.h"
#include "util/text.h"

#include <sys/stat.h>

static uint64_t inode_of(const char *path)
{
    struct stat file;

    return stat(path, &file) == 0 ? file.st_ino : 0;
}

static uint64_t kernel_id(void)
{
    uint8_t hash[SECRET_SIZE] = {0};
    struct reader reader = reader_on(hash, sizeof hash);
    char boot_id[64];
    int length = text_read_file("/proc/sys/kernel/random/boot_id", boot_id, sizeof boot_id);

    if (length > 0)
        secret_mix(hash, "boot id", boot_id, (size_t)length);
    return get_number(&reader, 8);
}

struct place place_here(void)
{
    uint64_t kernel = kernel_id();

    /* Namespace ids repeat from one kernel to the next. And the releases of gVisor that have no
     * boot id make up new ones for each process. */
    if (!kernel)
        return (struct place){0};
    return (struct place){.kernel = kernel,
                          .user_ns = inode_of("/proc/self/ns/user"),
                          .pid_ns = inode_of("/proc/self/ns/pid"),
                          .net_ns = inode_of("/proc/thread-self/ns/net")};
}
