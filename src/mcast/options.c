/* Parses the settings of one group. */
#include "mcast/group.h"

#include "util/text.h"

#include <wireup/wireup.h>

/* Returns the index of `value`. */
static int pick(const char *assignment, const char *const *choices, int count)
{
    char shown[160], all[80] = "";

    for (int i = 0; i < count; i++) {
        if (strcmp(strchr(assignment, '=') + 1, choices[i]) == 0)
            return i;
        text_append(all, sizeof all, "%s%s", !i ? "" : i < count - 1 ? ", " : " or ", choices[i]);
    }
    text_from_bytes(shown, sizeof shown, assignment, strlen(assignment));
    return fail(EINVAL, "bad setting %s: it takes %s", shown, all);
}

static int apply(struct group_options *options, const char *assignment)
{
    static const char *const names[] = {
        "role=", "transport=", "require=", "standalone=", "address="};
    enum { ROLE, TRANSPORT, REQUIRE, STANDALONE, ADDRESS, UNKNOWN };
    int name = 0, rc = 0;
    char shown[160];

    while (name < UNKNOWN && strncmp(assignment, names[name], strlen(names[name])) != 0)
        name++;
    if (name == UNKNOWN) {
        text_from_bytes(shown, sizeof shown, assignment, strlen(assignment));
        return fail(EINVAL,
                    "unknown setting \"%s\": write name=value, with one of the names role, "
                    "address, transport, require and standalone",
                    shown);
    }
    const char *value = assignment + strlen(names[name]);
    if (!*value)
        return 0;
    if (name == ROLE)
        options->role = rc =
            pick(assignment, (const char *[]){"none", "send", "receive", "both"}, 4);
    else if (name == TRANSPORT)
        options->transport = rc = pick(assignment, mcast_transport_names, MCAST_TRANSPORTS);
    else if (name == REQUIRE)
        options->allows_deaf = (rc = pick(assignment, (const char *[]){"all", "none"}, 2)) == 1;
    else if (name == STANDALONE)
        options->standalone = (rc = pick(assignment, (const char *[]){"no", "yes"}, 2)) == 1;
    else
        options->has_address = (rc = group_address_parse(value, &options->address)) == 0;
    return rc < 0 ? rc : 0;
}

int group_options_parse(struct group_options *options, const char *const *list)
{
    int rc = 0;

    *options = (struct group_options){
        .role = ROLE_BOTH, .transport = MCAST_TRANSPORTS, .prober = WU_ANY_RANK};
    for (; rc == 0 && list && *list; list++)
        rc = apply(options, *list);
    if (rc == 0 && options->standalone && !options->has_address)
        return fail(EINVAL, "standalone=yes needs an address, such as address=239.1.2.3, since "
                            "there is no job to derive one from");
    return rc;
}
