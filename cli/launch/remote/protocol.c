/* The messages between the launcher and an agent. */
#include "launch/remote/protocol.h"

#include "util/secret.h"
#include "util/settings.h"

#include <stdio.h>
#include <stdlib.h>
#include <wireup/wireup.h>

enum { NUMBER = 4, FIXED_PART = 64 };

/* Changes whenever the messages do. */
enum { PROTOCOL = 2 };

struct words agent_version(void)
{
    struct words version;

    snprintf(version.text, sizeof version, "%s (protocol %d)", wu_version(), PROTOCOL);
    return version;
}

static void add_variable(char ***end, const char *name)
{
    const char *value = getenv(name);

    if (value)
        *(*end)++ = new_text("%s=%s", name, value);
}

char **agent_spec_variables(const struct assignments *exported)
{
    char **variables = allocate(setting_count + exported->count + 2, sizeof *variables);
    char **end = variables;
    struct settings settings;
    char variable[64], key[2 * sizeof settings.key + 1];

    for (size_t i = 0; i < exported->count; i++)
        add_variable(&end, exported->all[i].name);
    for (size_t i = 0; i < setting_count; i++) {
        setting_variable(setting_table[i].name, variable, sizeof variable);
        /* An address to advertise is true of one host only. */
        if (strncmp(setting_table[i].name, "key", 3) != 0 &&
            strcmp(setting_table[i].name, "advertise") != 0)
            add_variable(&end, variable);
    }
    /* key_file may exist only here, and may hold bytes that no variable can. Its hash will do. */
    if (settings_load(&settings, NULL) == 0 && settings.has_key) {
        secret_hex(key, settings.key, sizeof settings.key);
        *end = new_text("WIREUP_KEY=%s", key);
    }
    return variables;
}

static void put_word(struct writer *writer, const char *word)
{
    put_sized(writer, word, strlen(word) + 1, NUMBER);
}

static char *get_word(struct reader *reader)
{
    struct reader word = get_sized(reader, NUMBER);

    reader->bad |= !word.left || word.at[word.left - 1] != '\0';
    return reader->bad ? NULL : (char *)word.at;
}

static size_t size_of_words(char *const *words)
{
    size_t size = 0;

    for (; *words; words++)
        size += NUMBER + strlen(*words) + 1;
    return size;
}

static void put_words(struct writer *writer, char *const *words)
{
    put_number(writer, count_words(words), NUMBER);
    for (; *words; words++)
        put_word(writer, *words);
}

/* A count of things that each take at least a number's room. */
static size_t get_count(struct reader *reader)
{
    size_t count = get_number(reader, NUMBER);

    reader->bad |= count > reader->left / NUMBER;
    return reader->bad ? 0 : count;
}

static char **get_words(struct reader *reader)
{
    size_t count = get_count(reader);
    char **words = allocate(count + 1, sizeof *words);

    for (size_t i = 0; i < count; i++)
        words[i] = get_word(reader);
    return words;
}

void agent_spec_send(const struct agent_spec *spec, struct framed_conn *conn)
{
    size_t room = FIXED_PART + NUMBER * (size_t)spec->count + strlen(spec->token) +
                  strlen(spec->directory) + strlen(spec->host) +
                  strlen(spec->launcher_ssh_connection) + size_of_words(spec->program) +
                  size_of_words(spec->variables);
    struct writer writer = writer_on(allocate(room, 1), room);

    put_number(&writer, (uint64_t)spec->job_size, NUMBER);
    put_number(&writer, (uint64_t)spec->count, NUMBER);
    for (int i = 0; i < spec->count; i++)
        put_number(&writer, (uint64_t)spec->ranks[i], NUMBER);
    put_number(&writer, spec->binding, 1);
    put_number(&writer, spec->own_test, 1);
    put_number(&writer, spec->terminal, 1);
    put_number(&writer, spec->typing, 1);
    put_word(&writer, spec->token);
    put_word(&writer, spec->directory);
    put_word(&writer, spec->host);
    put_word(&writer, spec->launcher_ssh_connection);
    put_words(&writer, spec->program);
    put_words(&writer, spec->variables);
    framed_send(conn, AGENT_SPEC, 0, writer.start, writer.size);
    free(writer.start);
}

bool agent_spec_read(struct agent_spec *spec, struct reader body)
{
    spec->job_size = get_int(&body);
    spec->count = (int)get_count(&body);
    spec->ranks = allocate((size_t)spec->count, sizeof *spec->ranks);
    for (int i = 0; i < spec->count; i++) {
        spec->ranks[i] = get_int(&body);
        body.bad |= spec->ranks[i] < 0 || spec->ranks[i] >= spec->job_size;
    }
    spec->binding = (enum binding)get_number(&body, 1);
    spec->own_test = get_number(&body, 1);
    spec->terminal = get_number(&body, 1);
    spec->typing = get_number(&body, 1);
    spec->token = get_word(&body);
    spec->directory = get_word(&body);
    spec->host = get_word(&body);
    spec->launcher_ssh_connection = get_word(&body);
    spec->program = get_words(&body);
    spec->variables = get_words(&body);
    return !body.bad && spec->count && spec->job_size <= RANKS_MAX && *spec->program;
}

void agent_spec_free(struct agent_spec *spec)
{
    free(spec->ranks);
    free(spec->program);
    free(spec->variables);
}
