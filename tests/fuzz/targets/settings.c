/* Settings, one on each line: a job's, a group's, and a launcher's variables. */
#include "fuzz.h"

#include "bootstrap/launcher_env.h"
#include "mcast/group.h"
#include "net/interfaces.h"

#include <unistd.h>

static void load_for_job(const char *const *list)
{
    struct interface interface = {.name = "eth0", .prefix = 24};
    struct settings settings;

    if (settings_load(&settings, list) < 0)
        return;
    REQUIRE(settings.transport_count > 0 && settings.transport_count <= TRANSPORTS);
    REQUIRE(settings.timeout > 0 && settings.peer_timeout > 0 && settings.join_timeout > 0);
    REQUIRE(settings.first_port <= settings.last_port);
    address_from_text("10.0.0.1", 0, &interface.address);
    interfaces_filter_accepts(settings.interfaces, &interface);
    interfaces_filter_accepts(settings.multicast_interface, &interface);
}

static void load_for_group(const char *const *list)
{
    char text[ADDRESS_TEXT_MAX];
    struct group_address again;
    struct group_options options;

    if (group_options_parse(&options, list) < 0 || !options.has_address)
        return;
    REQUIRE(group_address_parse(group_address_text(&options.address, text), &again) == 0);
    REQUIRE(memcmp(again.bytes, options.address.bytes, sizeof again.bytes) == 0);
    REQUIRE(again.port == options.address.port);
}

static void locate_root(char **variables)
{
    environ = variables;
    for (size_t i = 0; launcher_kinds[i].name; i++) {
        const struct launcher_kind *launcher = &launcher_kinds[i];
        /* Kubernetes has no variable to parse, and would ask a name server. */
        if (launcher->locate && strcmp(launcher->name, "Kubernetes") != 0 &&
            (!launcher->confirm || launcher->confirm(&(struct settings){0})))
            launcher->locate(&(struct launcher_env){0});
    }
    environ = NULL;
}

TARGET(settings)
{
    char *text = text_of(input), *lines[LINES_MAX + 1];

    if (!strstr(text, "key_file=")) { /* it would open any file that the input names */
        split_lines(text, lines);
        load_for_job((const char *const *)lines);
        load_for_group((const char *const *)lines);
        locate_root(lines);
    }
    free(text);
}
