/* The votes by which ranks open a group. Each is an errno, and then what its step has to say. */
#include "mcast/opening.h"
#include "util/text.h"

enum { ERRNO_SIZE = 2 };

struct writer vote_own(const struct opening *opening)
{
    return writer_on(opening->votes + (size_t)opening->group->peers->rank * VOTE_SIZE + ERRNO_SIZE,
                     VOTE_SIZE - ERRNO_SIZE);
}

struct reader vote_of(const struct opening *opening, int rank)
{
    return reader_on(opening->votes + (size_t)rank * VOTE_SIZE + ERRNO_SIZE,
                     VOTE_SIZE - ERRNO_SIZE);
}

int votes_gather(struct opening *opening, int error)
{
    const struct peers *peers = opening->group->peers;
    struct writer own = writer_on(opening->votes + (size_t)peers->rank * VOTE_SIZE, ERRNO_SIZE);
    char text[ERROR_MAX] = "", name[PEER_NAME_MAX];
    int rank = 0, code = 0;

    put_number(&own, (uint64_t)-error, ERRNO_SIZE);
    if (error)
        text_copy(text, sizeof text, error_text());
    int rc = collective_gather(opening->collectives, "wu_group_open", opening->votes, VOTE_SIZE,
                               NULL, opening->deadline);
    for (; rc == 0 && rank < peers->size; rank++) {
        struct reader vote = reader_on(opening->votes + (size_t)rank * VOTE_SIZE, ERRNO_SIZE);
        if ((code = (int)get_number(&vote, ERRNO_SIZE)))
            break;
    }
    if (code)
        rc = collective_broadcast(opening->collectives, rank, text, sizeof text, opening->deadline);
    opening->broken = rc < 0;
    if (rc < 0 || !code)
        return rc;
    text[sizeof text - 1] = '\0';
    return fail(code, "%s: %s", peer_name(peers, rank, name), text);
}
