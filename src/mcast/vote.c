/* The votes by which ranks open a group. Each is an errno, and then what its step has to say. */
#include "mcast/setup.h"
#include "util/text.h"

enum { ERRNO_SIZE = 2 };

struct writer own_record(const struct group_setup *setup)
{
    return writer_on(setup->records + (size_t)setup->group->peers->rank * SETUP_RECORD_SIZE +
                         ERRNO_SIZE,
                     SETUP_RECORD_SIZE - ERRNO_SIZE);
}

struct reader record_of(const struct group_setup *setup, int rank)
{
    return reader_on(setup->records + (size_t)rank * SETUP_RECORD_SIZE + ERRNO_SIZE,
                     SETUP_RECORD_SIZE - ERRNO_SIZE);
}

int gather_records(struct group_setup *setup, int error)
{
    const struct peers *peers = setup->group->peers;
    struct writer own =
        writer_on(setup->records + (size_t)peers->rank * SETUP_RECORD_SIZE, ERRNO_SIZE);
    char text[ERROR_MAX] = "", name[PEER_NAME_MAX];
    int rank = 0, code = 0;

    put_number(&own, (uint64_t)-error, ERRNO_SIZE);
    if (error)
        text_copy(text, sizeof text, error_text());
    int rc = collective_allgather(setup->collectives, "wu_group_open", setup->records,
                                  SETUP_RECORD_SIZE, NULL, setup->deadline);
    for (; rc == 0 && rank < peers->size; rank++) {
        struct reader record =
            reader_on(setup->records + (size_t)rank * SETUP_RECORD_SIZE, ERRNO_SIZE);
        if ((code = (int)get_number(&record, ERRNO_SIZE)))
            break;
    }
    if (code)
        rc = collective_broadcast(setup->collectives, rank, text, sizeof text, setup->deadline);
    setup->broken = rc < 0;
    if (rc < 0 || !code)
        return rc;
    text[sizeof text - 1] = '\0';
    return fail(code, "%s: %s", peer_name(peers, rank, name), text);
}
