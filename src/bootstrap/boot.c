/* Chooses a boot method and runs it. */
#include "bootstrap/boot.h"

#include "bootstrap/run_server.h"

int boot_make_address(struct boot *boot, enum reach reach)
{
    struct writer writer = writer_on(boot->own_address_bytes, sizeof boot->own_address_bytes);

    if (boot->own_address.left)
        return 0;
    int rc = boot->addresses->write(boot->arg, reach, &writer);
    boot->own_address = reader_of(&writer);
    return rc;
}

int boot_take_table(struct boot *boot, uint8_t *bytes, size_t length, bool mapped)
{
    int rc = table_parse(&boot->table, bytes, length, mapped);

    if (rc == 0)
        rc = table_find(&boot->table, boot->own_address, boot->settings->rank);
    if (rc < 0) {
        table_free(&boot->table);
        return rc;
    }
    boot->rank = rc;
    return 0;
}

int boot_set_rank_and_size(struct boot *boot, const char *source, int rank, int size)
{
    struct settings *settings = boot->settings;

    if (rank >= 0 && settings->rank >= 0 && rank != settings->rank)
        return fail(EINVAL,
                    "%s says that this is rank %d, but a setting or variable says rank=%d: unset "
                    "one of them",
                    source, rank, settings->rank);
    if (size && settings->size && size != settings->size)
        return fail(EINVAL,
                    "%s says that there are %d ranks, but a setting or variable says size=%d: "
                    "unset one of them",
                    source, size, settings->size);
    settings->rank = rank >= 0 ? rank : settings->rank;
    settings->size = size ? size : settings->size;
    boot->log->rank = settings->rank;
    if (settings->size && settings->rank >= settings->size)
        return fail(EINVAL, "%s makes this rank %d of a job with size=%d: raise size, or unset it",
                    source, settings->rank, settings->size);
    return 0;
}

/* Only this method needs the default key. The others make a secret for the job, and have a private
 * way to pass it on. */
static int boot_by_tcp_with_key(struct boot *boot)
{
    int rc = key_take_default(boot);

    if (rc == 0 && (rc = boot_by_tcp(boot)) == -EACCES && boot->settings->rank != 0)
        key_add_advice(boot);
    return rc;
}

static const struct boot_method {
    const char *name;
    int (*join)(struct boot *boot);
} methods[] = {
    {"single", boot_alone}, {"launcher", boot_by_launcher}, {"tcp", boot_by_tcp_with_key},
    {"pmi1", boot_by_pmi1}, {"pmix", boot_by_pmix},
};

static const char *choose(const struct settings *settings, const struct launcher_env *env)
{
    if (*settings->boot)
        return settings->boot;
    if (*settings->root)
        return "tcp";
    if (env->launcher)
        return env->method;
    return settings->size == 1 || (!settings->size && settings->rank == RANK_UNSET) ? "single" : "";
}

static int join_by_environment(struct boot *boot)
{
    struct settings *settings = boot->settings;
    struct launcher_env *env = &boot->env;
    int rc = launcher_env_detect(env, settings);

    if (rc < 0)
        return rc;
    /* The rank and size in the settings came from an outer `wireup run`. */
    if (env->rank >= 0 && env_value(RUN_CONTACT_VARIABLE)) {
        settings->rank = RANK_UNSET;
        settings->size = 0;
    }
    if (*settings->root && !env->size) /* no PMIx server will be asked for it */
        env->size = env->likely_size;
    if (env->launcher &&
        (rc = boot_set_rank_and_size(boot, env->launcher, env->rank, env->size)) < 0)
        return rc;
    for (size_t i = 0; i < COUNT_OF(methods); i++) {
        if (strcmp(methods[i].name, choose(settings, env)) == 0) {
            log_say(boot->log, LOG_INFO, "joining with boot=%s", methods[i].name);
            return methods[i].join(boot);
        }
    }
    return fail(EINVAL, "rank or size is set, but root is not and no launcher was found: set "
                        "root to host:port or a socket path, or start the ranks with wireup run");
}

int boot_join(struct boot *boot)
{
    const struct settings *settings = boot->settings;

    boot->deadline = clock_after(settings->join_timeout);
    boot->handshake_id = NO_RANK;
    int rc = boot->allgather ? boot_by_allgather(boot) : join_by_environment(boot);
    if (rc < 0)
        return rc;
    if (!boot->launcher && boot->table.size > 1)
        boot->launcher = launcher_pid();
    secret_mix(boot->secret, "key", settings->key, sizeof settings->key);
    secret_mix(boot->secret, "job", boot->table.bytes, JOB_ID_SIZE);
    return 0;
}
