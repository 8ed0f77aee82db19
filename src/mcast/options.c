/* Parses the settings of one group. */
#include "mcast/group.h"

#include "util/text.h"

#include <wireup/wireup.h>

static int apply(struct group_options *options, const char *assignment)
{
    enum { ROLE, ADDRESS, TRANSPORT, REQUIRE, STANDALONE };
    /* Roles and transports are in the order of their enums. */
    static const char *const choices[] = {[ROLE] = "none, send, receive or both",
                                          [TRANSPORT] = "verbs or udp",
                                          [REQUIRE] = "all or none",
                                          [STANDALONE] = "no or yes"};
    static const char names[] = "role, address, transport, require or standalone";
    const char *equals = strchrnul(assignment, '=');
    char shown[160], name[16];

    text_from_bytes(shown, sizeof shown, assignment, strlen(assignment));
    text_from_bytes(name, sizeof name, assignment, (size_t)(equals - assignment));
    int setting = text_choice(names, name);
    if (setting < 0 || !*equals)
        return fail(EINVAL,
                    "unknown setting \"%s\": write name=value, with one of the names role, "
                    "address, transport, require and standalone",
                    shown);
    if (!equals[1])
        return 0;
    if (setting == ADDRESS) {
        options->has_address = true;
        return group_address_parse(equals + 1, &options->address);
    }
    int choice = text_choice(choices[setting], equals + 1);
    if (choice < 0)
        return fail(EINVAL, "bad setting %s: it takes %s", shown, choices[setting]);
    if (setting == ROLE)
        options->role = choice;
    else if (setting == TRANSPORT)
        options->transport = choice;
    else if (setting == REQUIRE)
        options->allows_deaf = choice;
    else
        options->standalone = choice;
    return 0;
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
