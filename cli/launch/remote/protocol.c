/* The messages between the launcher and an agent. */
#include "launch/remote/protocol.h"

#include "util/secret.h"
#include "util/settings.h"

#include <stdlib.h>
#include <wireup/wireup.h>

/* Changes whenever the messages do. */
enum { PROTOCOL = 3 };

const char *agent_version(void)
{
    return keep_format("%s (protocol %d)", wu_version(), PROTOCOL);
}

static const struct field variable_fields[] = {
    FIELD(struct assignment, name), FIELD(struct assignment, value), {0}};

const struct field agent_spec_fields[] = {
    FIELD(struct agent_spec, job_size),
    FIELD_ARRAY(struct agent_spec, ranks),
    FIELD(struct agent_spec, binding),
    FIELD(struct agent_spec, own_test),
    FIELD(struct agent_spec, terminal),
    FIELD(struct agent_spec, typing),
    FIELD(struct agent_spec, token),
    FIELD(struct agent_spec, directory),
    FIELD(struct agent_spec, host),
    FIELD(struct agent_spec, launcher_ssh_connection),
    FIELD_ARRAY(struct agent_spec, program),
    FIELD_RECORDS(struct agent_spec, variables, variable_fields),
    {0},
};

static void add_if_set(struct assignments *variables, const char *name)
{
    if (getenv(name))
        assignment_set(variables, name, getenv(name));
}

struct assignments agent_spec_variables(const struct assignments *exported)
{
    struct assignments variables = {0};
    struct settings settings;
    char variable[64], key[sizeof HASHED_KEY_PREFIX + 2 * sizeof settings.key] = HASHED_KEY_PREFIX;

    array_each(each, *exported)
        add_if_set(&variables, each->name);
    for (size_t i = 0; i < setting_count; i++) {
        setting_variable(setting_table[i].name, variable, sizeof variable);
        /* An address to advertise is true of one host only. */
        if (strncmp(setting_table[i].name, "key", 3) != 0 &&
            strcmp(setting_table[i].name, "advertise") != 0)
            add_if_set(&variables, variable);
    }
    /* key_file may exist only here, and may hold bytes that no variable can. Its hash will do. */
    if (settings_load(&settings, NULL) == 0 && settings.has_key) {
        secret_hex(key + strlen(key), settings.key, sizeof settings.key);
        assignment_set(&variables, "WIREUP_KEY", key);
    }
    return variables;
}

bool agent_spec_read(struct agent_spec *spec, struct reader body)
{
    bool good = record_decode(agent_spec_fields, spec, body.at, body.left);

    array_each(rank, spec->ranks)
        good &= *rank >= 0 && *rank < spec->job_size;
    array_each(variable, spec->variables)
        good &= variable->name && variable->value;
    return good && spec->ranks.count && spec->job_size <= RANKS_MAX && spec->token &&
           spec->directory && spec->host && spec->launcher_ssh_connection && spec->program.count &&
           spec->program.all[0] && !spec->program.all[spec->program.count - 1];
}
