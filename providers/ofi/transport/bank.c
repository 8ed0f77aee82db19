/* Receive buffers. */
#include "ofi/transport/station.h"
#include "util/sigpipe.h"

#include <stdlib.h>
#include <sys/mman.h>

static size_t size_of(const struct station *station, const struct bank *bank)
{
    return (size_t)bank->count * station->hub.packet_size;
}

static void free_bank(struct station *station, struct bank *bank)
{
    list_remove(&bank->link);
    if (bank->pin)
        bank->pin->release(bank->pin);
    if (bank->memory != MAP_FAILED)
        munmap(bank->memory, size_of(station, bank));
    free(bank);
}

int bank_open(struct station *station, struct fid_ep *endpoint, int count, struct bank **out)
{
    struct bank *bank = calloc(1, sizeof *bank + (size_t)count * sizeof *bank->slots);
    struct hub *hub = &station->hub;

    if (!bank)
        return fail_memory("receive buffers");
    bank->count = count;
    list_append(&station->banks, &bank->link);
    size_t size = size_of(station, bank);
    bank->memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (bank->memory == MAP_FAILED)
        error_set("out of memory for receive buffers");
    else
        bank->pin = hub->carrier->pin(hub, bank->memory, size, PIN_LOCAL_WRITE);
    if (!bank->pin) {
        free_bank(station, bank);
        return -ENOMEM;
    }
    bank->endpoint = endpoint;
    for (int i = 0; i < count; i++) {
        bank->slots[i].bank = bank;
        bank->slots[i].buffer = bank->memory + (size_t)i * hub->packet_size;
        list_append(&station->unposted, &bank->slots[i].link);
    }
    *out = bank;
    struct bank *failed = NULL;
    int rc = banks_post(station, &failed);
    return failed == bank ? fail_fabric(rc, "%s on rank %d cannot post a receive",
                                        fabric_provider(station->client), hub->rank)
                          : 0;
}

int banks_post(struct station *station, struct bank **failed)
{
    NO_SIGPIPE_IF(station->is_soft_iwarp && station->endpoint); /* ofi_rxm sends credit */
    int error = 0;

    list_each(node, &station->unposted) {
        struct slot *slot = container_of(node, struct slot, link);
        ssize_t rc = fi_recv(slot->bank->endpoint, slot->buffer, station->hub.packet_size,
                             fabric_pin_of(slot->bank->pin)->descriptor, FI_ADDR_UNSPEC, slot);
        if (rc == 0) {
            list_remove(node);
        } else if (rc != -FI_EAGAIN) {
            error = (int)rc;
            *failed = slot->bank;
        }
    }
    return error;
}

void bank_retire(struct station *station, struct bank *bank)
{
    for (int i = 0; i < bank->count; i++)
        list_remove(&bank->slots[i].link);
    bank->endpoint = NULL;
    bank->path = NULL;
    station->has_retired = true;
}

void banks_free_retired(struct station *station)
{
    list_each(node, &station->banks)
        if (!container_of(node, struct bank, link)->endpoint)
            free_bank(station, container_of(node, struct bank, link));
}

struct slot *banks_find(const struct station *station, const void *context)
{
    list_each(node, &station->banks) {
        struct bank *bank = container_of(node, struct bank, link);
        size_t index = ((uintptr_t)context - (uintptr_t)bank->slots) / sizeof *bank->slots;
        if (index < (size_t)bank->count)
            return &bank->slots[index];
    }
    return NULL;
}
