/* Turns the outcomes of `check` into results and findings. */
#include "check/check.h"

#include <stdlib.h>
#include <string.h>

enum { PAIRS_LISTED = 12 };

struct fault {
    enum outcome outcome;
    const char *kind, *what, *advice;
};

static const struct fault faults[] = {
    {UNREACHABLE, "unreachable", "no message passes",
     "Check firewalls and routes, and that both ends allow a common transport."},
    {STALLED, "unreachable", "small messages pass and large ones do not",
     "Most often the MTU at the ends is larger than somewhere between them: compare them with "
     "wireup info and the switches' ports, and let ICMP through."},
    {CORRUPT, "corrupt", "data arrives corrupt",
     "Suspect the memory, the network card and its offloads, or a device on the way."},
};

/* A failure with a rank that was lost says nothing about its partner. */
static bool is_alive(const struct paths *paths, int rank)
{
    return paths->team->members[rank].presence <= CUT_OFF;
}

static const char *host_of(const struct paths *paths, int rank)
{
    const char *host = wu_peer_info(paths->team->job, rank, "host");

    return host ? host : "";
}

static bool is_over(const struct path *path, const char *transport)
{
    return path->transport && strcmp(path->transport, transport) == 0;
}

static bool fails(const struct paths *paths, int a, int b, enum outcome outcome)
{
    return is_alive(paths, a) && is_alive(paths, b) &&
           (path_at(paths, a, b)->outcome == outcome || path_at(paths, b, a)->outcome == outcome);
}

/* Whether it fails with several partners and works with none, or with none beyond its own host. */
static bool is_suspect(const struct paths *paths, int rank, enum outcome outcome, bool spare_shm)
{
    int failures = 0;

    for (int other = 0; other < paths->team->size; other++) {
        const struct path *out = path_at(paths, rank, other), *in = path_at(paths, other, rank);
        failures += fails(paths, rank, other, outcome);
        if (out->outcome == PASSED && in->outcome == PASSED && !(spare_shm && is_over(out, "shm")))
            return false;
    }
    return failures > 1;
}

static json_t *marked_ranks(const bool *marks, int size)
{
    json_t *ranks = json_array();

    for (int rank = 0; rank < size; rank++)
        if (marks[rank])
            json_array_append_new(ranks, json_integer(rank));
    return ranks;
}

/* The direction of a failed pair that failed, in words. The caller frees it. */
static char *describe_pair(const struct paths *paths, int a, int b, enum outcome outcome)
{
    int from = path_at(paths, a, b)->outcome == outcome ? a : b, to = a + b - from;
    const char *detail = path_at(paths, from, to)->detail;

    return new_text("from rank %d (%s) to rank %d (%s)%s: %s", from, host_of(paths, from), to,
                    host_of(paths, to),
                    path_at(paths, to, from)->outcome == outcome ? " and back" : "",
                    detail ? detail : "");
}

static void blame_ranks(const struct paths *paths, const struct fault *fault, bool *blamed,
                        struct report *report)
{
    int size = paths->team->size, first = -1, partner = 0;

    for (int spare_shm = 0; spare_shm <= 1 && first < 0; spare_shm++)
        for (int rank = size - 1; rank >= 0; rank--)
            if ((blamed[rank] = is_suspect(paths, rank, fault->outcome, spare_shm)))
                first = rank;
    bool everyone = true;
    for (int rank = 0; rank < size; rank++)
        everyone &= blamed[rank] || !is_alive(paths, rank);
    if (everyone) /* that would say nothing, so leave it to the pairs */
        memset(blamed, 0, (size_t)size * sizeof *blamed);
    if (first < 0 || everyone)
        return;
    while (!fails(paths, first, partner, fault->outcome))
        partner++;

    json_t *ranks = marked_ranks(blamed, size);
    struct words names = show_ranks(ranks);
    char *example = describe_pair(paths, first, partner, fault->outcome);
    report_finding(report, (struct finding){fault->kind, ranks, .advice = fault->advice},
                   "%s between %s and the others; for example %s", fault->what, names.text,
                   example);
    free(example);
}

/* For the failures that no single rank explains. */
static void blame_pairs(const struct paths *paths, const struct fault *fault, const bool *blamed,
                        struct report *report)
{
    int size = paths->team->size, count = 0;
    bool *unlisted = allocate((size_t)size, sizeof *unlisted);

    for (int a = 0; a < size; a++) {
        for (int b = a + 1; b < size; b++) {
            if (blamed[a] || blamed[b] || !fails(paths, a, b, fault->outcome))
                continue;
            if (++count > PAIRS_LISTED) {
                unlisted[a] = unlisted[b] = true;
                continue;
            }
            char *pair = describe_pair(paths, a, b, fault->outcome);
            report_finding(
                report,
                (struct finding){fault->kind, json_pack("[ii]", a, b), .advice = fault->advice},
                "%s %s", fault->what, pair);
            free(pair);
        }
    }
    if (count > PAIRS_LISTED)
        report_finding(
            report,
            (struct finding){fault->kind, marked_ranks(unlisted, size), .advice = fault->advice},
            "%s in %d more pairs, which --json and --csv list", fault->what, count - PAIRS_LISTED);
    free(unlisted);
}

static bool fell_back(const struct paths *paths, int a, int b)
{
    const struct member *members = paths->team->members;
    const struct path *path = path_at(paths, a, b);

    return path->outcome == PASSED && is_over(path, "tcp") && members[a].prefers_shm &&
           members[b].prefers_shm && strcmp(host_of(paths, a), host_of(paths, b)) == 0;
}

static void note_fallbacks(const struct paths *paths, struct report *report)
{
    static const char advice[] = "Ranks use shared memory if they share a network namespace, or a "
                                 "directory that the run_dir setting names.";
    int size = paths->team->size, count = 0;
    bool *involved = allocate((size_t)size, sizeof *involved);
    const char *reason = NULL;

    for (int a = 0; a < size; a++) {
        for (int b = a + 1; b < size; b++) {
            if (!fell_back(paths, a, b))
                continue;
            involved[a] = involved[b] = true;
            reason = count++ ? reason : path_at(paths, a, b)->reason;
        }
    }
    if (count)
        report_finding(report,
                       (struct finding){"fallback", marked_ranks(involved, size), advice, true},
                       "%d pair%s with one host name fell back from shared memory to TCP: %s",
                       count, plural(count), reason ? reason : "");
    free(involved);
}

/* NULL if it passed, or if the run ended before its turn. The caller frees it. */
static char *why_not(const struct paths *paths, int from, int to, bool passed)
{
    static const char *const fates[] = {
        [ABSENT] = "is absent", [UNREACHED] = "has no path to rank 0", [DIED] = "died"};
    const struct path *path = path_at(paths, from, to);
    int lost = is_alive(paths, from) ? to : from;

    if (passed)
        return NULL;
    if (!is_alive(paths, lost))
        return new_text("rank %d %s", lost, fates[paths->team->members[lost].presence]);
    if (path->detail)
        return new_text("%s", path->detail);
    if (path_at(paths, to, from)->detail)
        return new_text("not fully tested, since the opposite direction failed");
    return NULL;
}

static void add_result(const struct paths *paths, int from, int to, int sizes, json_t *results)
{
    const struct path *path = path_at(paths, from, to);
    bool passed = path->sizes_passed == sizes;
    char *why = why_not(paths, from, to, passed);

    if (passed || why)
        json_array_append_new(results, json_pack("{si si sb ss? ss? so}", "from", from, "to", to,
                                                 "ok", passed, "transport", path->transport,
                                                 "method", path->method, "reason",
                                                 report_string(why ? why : path->reason)));
    free(why);
}

void verdict_report(const struct paths *paths, int sizes, struct report *report)
{
    int size = paths->team->size;
    bool *blamed = allocate((size_t)size, sizeof *blamed);

    for (int from = 0; from < size; from++)
        for (int to = 0; to < size; to++)
            if (from != to)
                add_result(paths, from, to, sizes, report->results);
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) {
        blame_ranks(paths, &faults[i], blamed, report);
        blame_pairs(paths, &faults[i], blamed, report);
    }
    note_fallbacks(paths, report);
    free(blamed);
}
