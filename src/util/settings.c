/* Every setting, defined once. */
#include "util/settings.h"

#include "util/address_syntax.h"
#include "util/clock.h"
#include "util/device_list.h"
#include "util/error.h"
#include "util/secret.h"
#include "util/text.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PREFIX "WIREUP_"

enum { LONGEST_SECONDS = 100000000 };

const char *const transport_names[] = {[TRANSPORT_SHM] = "shm",
                                       [TRANSPORT_TCP] = "tcp",
                                       [TRANSPORT_VERBS] = "verbs",
                                       [TRANSPORT_FABRIC] = "fabric"};
const char *const cm_names[] = {[CM_XRC] = "xrc", [CM_OOB] = "oob", [CM_RDMACM] = "rdmacm"};
const char *const encrypt_names[] = {
    [ENCRYPT_TCP] = "tcp", [ENCRYPT_ALL] = "all", [ENCRYPT_OFF] = "off"};

static int index_of(const char *value, const char *const *names, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(value, names[i]) == 0)
            return (int)i;
    return -EINVAL;
}

static int read_int(const char *value, long min, long max, int *out)
{
    long parsed;

    if (!text_to_int(value, min, max, &parsed))
        return -EINVAL;
    *out = (int)parsed;
    return 0;
}

static int read_text(const char *value, char *out, size_t capacity)
{
    text_copy(out, capacity, value);
    return strlen(value) < capacity ? 0 : -EINVAL;
}

/* Not strtod, which reads the decimal point of the program's locale. */
static int read_seconds(const char *value, int64_t *out)
{
    int64_t whole = 0, part = 0;

    for (; isdigit((unsigned char)*value) && whole <= LONGEST_SECONDS; value++)
        whole = whole * 10 + (*value - '0');
    if (*value == '.')
        for (int64_t unit = SECOND / 10; isdigit((unsigned char)*++value); unit /= 10)
            part += (*value - '0') * unit;
    *out = whole * SECOND + part;
    return *value || *out == 0 || whole > LONGEST_SECONDS ? -EINVAL : 0;
}

static int parse_rank(struct settings *settings, const char *value)
{
    settings->rank = RANK_AUTO;
    return strcmp(value, "auto") == 0 ? 0 : read_int(value, 0, RANKS_MAX - 1, &settings->rank);
}

static int parse_root(struct settings *settings, const char *value)
{
    struct host_port host_port;

    if (!host_port_parse(value, &host_port))
        return -EINVAL;
    return read_text(value, settings->root, sizeof settings->root);
}

static void set_key(struct settings *settings, const char *key, size_t size)
{
    memset(settings->key, 0, sizeof settings->key);
    secret_mix(settings->key, "key", key, size);
    settings->has_key = true;
    settings->key_is_none = false;
}

static int parse_key(struct settings *settings, const char *value)
{
    size_t prefix = strlen(HASHED_KEY_PREFIX);
    uint8_t hash[sizeof settings->key];

    set_key(settings, value, strlen(value));
    if (strncmp(value, HASHED_KEY_PREFIX, prefix) == 0 &&
        secret_from_hex(hash, sizeof hash, value + prefix))
        memcpy(settings->key, hash, sizeof hash);
    explicit_bzero(hash, sizeof hash);
    if (strcmp(value, "none") == 0) {
        memset(settings->key, 0, sizeof settings->key);
        settings->key_is_none = true;
    }
    return strlen(value) <= KEY_MAX ? 0 : -EINVAL;
}

int settings_read_key(struct settings *settings, const char *path)
{
    char key[KEY_MAX + 1];
    int size = text_read_file(path, key, sizeof key);

    if (size <= 0)
        return size ? size : -ENODATA;
    /* An editor's byte order mark is no more part of the key than its final newline. */
    size_t mark = size > 3 && memcmp(key, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    set_key(settings, key + mark, (size_t)size - mark);
    explicit_bzero(key, sizeof key);
    return 0;
}

static int parse_key_file(struct settings *settings, const char *value)
{
    int rc = settings_read_key(settings, value);

    return rc < 0 ? fail(EINVAL, "%s", rc == -ENODATA ? "the file is empty" : strerror(-rc)) : 0;
}

static int parse_encrypt(struct settings *settings, const char *value)
{
    settings->encrypt = (enum encrypt_mode)index_of(value, encrypt_names, ENCRYPT_MODES);
    return 0;
}

static int parse_transports(struct settings *settings, const char *value)
{
    char item[16];

    settings->transport_count = 0;
    settings->transports_given = true;
    while (text_next_item(&value, item, sizeof item)) {
        int id = index_of(item, transport_names, COUNT_OF(transport_names));
        if (id < 0)
            return id;
        if (!memchr(settings->transports, id, (size_t)settings->transport_count))
            settings->transports[settings->transport_count++] = (uint8_t)id;
    }
    return 0;
}

static int parse_advertise(struct settings *settings, const char *value)
{
    struct host_port host_port = {0};
    struct ip_literal ip;

    if (ip_literal_parse(value, &ip) || !strpbrk(value, ":/[], \t"))
        text_copy(host_port.host, sizeof host_port.host, value);
    else if (!host_port_parse(value, &host_port) || !host_port.port)
        return -EINVAL;
    settings->advertise_port = host_port.port;
    text_copy(settings->advertise, sizeof settings->advertise, host_port.host);
    return *host_port.host && strlen(value) < sizeof host_port.host ? 0 : -EINVAL;
}

static int parse_ports(struct settings *settings, const char *value)
{
    char first[16];
    int rc = read_text(value, first, sizeof first);
    char *last = strchr(first, '-');

    if (last)
        *last++ = '\0';
    if (rc < 0 || read_int(first, 1, 65535, &settings->first_port) < 0)
        return -EINVAL;
    return read_int(last ? last : first, settings->first_port, 65535, &settings->last_port);
}

static int parse_run_dir(struct settings *settings, const char *value)
{
    char here[RUN_DIR_MAX + 1] = "", whole[2 * RUN_DIR_MAX + 4];

    /* Absolute, because the program may change directory after the join. */
    if (*value != '/' && !getcwd(here, sizeof here))
        return -EINVAL;
    snprintf(whole, sizeof whole, "%s%s%s", here, *here ? "/" : "", value);
    return read_text(whole, settings->run_dir, sizeof settings->run_dir);
}

static int parse_single_copy(struct settings *settings, const char *value)
{
    settings->always_single_copy = strcmp(value, "on") == 0;
    settings->single_copy = strcmp(value, "off") != 0;
    return 0;
}

static int parse_device(struct settings *settings, const char *value)
{
    if (!device_list_is_valid(value))
        return -EINVAL;
    return read_text(value, settings->device, sizeof settings->device);
}

static int parse_cm(struct settings *settings, const char *value)
{
    settings->cm = (enum cm_method)index_of(value, cm_names, CM_METHODS);
    return 0;
}

static int parse_endpoint(struct settings *settings, const char *value)
{
    settings->endpoint_given = true;
    settings->endpoint_is_msg = strcmp(value, "msg") == 0;
    return 0;
}

static int parse_max_transfer(struct settings *settings, const char *value)
{
    int bytes = 0, rc = read_int(value, KIB, 1024L * MIB, &bytes);

    settings->max_transfer = (size_t)bytes;
    return rc;
}

static int parse_multicast_offload(struct settings *settings, const char *value)
{
    settings->multicast_gso = strcmp(value, "off") != 0;
    settings->multicast_gro = strcmp(value, "both") == 0;
    return 0;
}

static int parse_spin(struct settings *settings, const char *value)
{
    return strcmp(value, "auto") == 0 ? 0 : read_seconds(value, &settings->spin);
}

static int parse_timeout(struct settings *settings, const char *value)
{
    settings->timeout = NEVER;
    return strcmp(value, "none") == 0 ? 0 : read_seconds(value, &settings->timeout);
}

#define LOG_CHOICES "off, error, warn, info or debug"

static int parse_log(struct settings *settings, const char *value)
{
    static const int levels[] = {LOG_OFF, LOG_ERR, LOG_WARNING, LOG_INFO, LOG_DEBUG};

    settings->log_level = levels[text_choice(LOG_CHOICES, value)];
    return 0;
}

#define STORED_IN(member) .offset = offsetof(struct settings, member)
#define NUMBER(member, least, most) \
    .type = SETTING_INT, STORED_IN(member), .min = (least), .max = (most)
#define FLAG(member) .is_choice = true, .type = SETTING_FLAG, STORED_IN(member)
#define SECONDS(member) .type = SETTING_SECONDS, STORED_IN(member)
#define TEXT(member) \
    .type = SETTING_TEXT, STORED_IN(member), .max = sizeof((struct settings *)NULL)->member

const struct setting setting_table[] = {
    {"rank", "0 to size - 1, or auto", "from the launcher",
     "this process's rank; with auto the root gives one out", .parse = parse_rank},
    {"size", "1 to 1048576", "from the launcher, or from the root", "the number of ranks",
     NUMBER(size, 1, RANKS_MAX)},
    {"root", "host:port, [v6]:port or a socket path", "from the launcher",
     "join by hand: rank 0 listens here", .parse = parse_root},
    {"job", "up to 511 bytes", "from the launcher; by hand, none",
     "a name that keeps this job apart from others that use the same root", TEXT(job)},
    {"min_size", "1 to size", "size",
     "at join_timeout, go on if this many came; the rest are absent",
     NUMBER(min_size, 1, RANKS_MAX)},
    {"connect", "lazy or all", "lazy",
     "all: every pair connects in the join, from both ends, which passes a one-way firewall",
     FLAG(connect_all)},
    {"reconnect", "off or on", "on",
     "off: a pair fails with its first connection, instead of dialling again or failing over",
     FLAG(reconnect)},
    {"key", "up to 4096 bytes, or none", "made by the launcher, or else ~/.config/wireup/key",
     "a secret that every rank must hold; none lets anyone join", .secret = true,
     .parse = parse_key},
    {"key_file", "a readable file of up to 4096 bytes", "none", "a file that holds the key",
     .parse = parse_key_file},
    {"encrypt", "tcp, all or off", "tcp; off in check and perf",
     "tcp encrypts TCP between hosts; all also refuses RDMA, libfabric and multicast",
     .is_choice = true, .parse = parse_encrypt},
    {"boot", "single, launcher, tcp, pmi1 or pmix", "detected", "how the ranks meet",
     .is_choice = true, TEXT(boot)},
    {"transports", "a list of shm, verbs, fabric and tcp", "shm,verbs,fabric,tcp",
     "the transports allowed, best first", .parse = parse_transports},
    {"interfaces", "a list of names or subnets, such as eth0,10.1.0.0/16 or ^docker*",
     "all; loopback alone in a local job", "the networks that TCP may use; ^ excludes",
     .is_filter = true, TEXT(interfaces)},
    {"paths", "1 to 16", "16",
     "the most paths that a rank sends on to one peer; 1 keeps a pair on one network",
     NUMBER(paths, 1, PATHS_MAX)},
    {"advertise", "host, host:port or [v6]:port", "the address that the join saw",
     "the address at which the other ranks should dial this one, as behind NAT",
     .parse = parse_advertise},
    {"ports", "a port, or a range such as 40000-40099", "any", "the TCP ports to listen on",
     .parse = parse_ports},
    {"run_dir", "a directory whose full path has up to 75 bytes", "none",
     "a shared directory for local sockets, for ranks in different network namespaces",
     .parse = parse_run_dir},
    {"single_copy", "auto, on or off", "auto",
     "whether large messages on one host use process_vm_readv; auto: if it is faster",
     .is_choice = true, .parse = parse_single_copy},
    {"segments_up_to", "0 to 1048576", "16",
     "in a job of more ranks, a pair on one host shares memory only once it has much to send",
     NUMBER(segments_up_to, 0, RANKS_MAX)},
    {"device", "a list of names, or of name:port, such as mlx5_0:1,mlx5_1", "all",
     "the RDMA devices that may be used", .parse = parse_device},
    {"gid_index", "0 to 255", "chosen", "the entry of the RDMA port's GID table to send from",
     NUMBER(gid_index, 0, 255)},
    {"cm", "oob, xrc or rdmacm", "chosen", "how verbs connections are made", .is_choice = true,
     .parse = parse_cm},
    {"traffic_class", "0 to 255", "the site's",
     "the traffic class of RDMA packets: DSCP times 4, plus ECN", NUMBER(traffic_class, 0, 255)},
    {"service_level", "0 to 15", "0", "the service level of RDMA packets",
     NUMBER(service_level, 0, 15)},
    {"on_demand_paging", "off or on", "on",
     "off: verbs registers what it sends, even where the device can page it in",
     FLAG(on_demand_paging)},
    {"provider", "a name, such as psm2 or tcp;ofi_rxm", "chosen", "the libfabric provider to use",
     TEXT(provider)},
    {"endpoint", "rdm or msg", "rdm", "the type of libfabric endpoint", .is_choice = true,
     .parse = parse_endpoint},
    {"max_transfer", "1024 to 1073741824 bytes", "the transport's own",
     "the largest piece handed to a transport at once", .parse = parse_max_transfer},
    {"broadcast", "tree or multicast", "tree",
     "how wu_broadcast travels; every rank must have the same", FLAG(broadcast_multicast)},
    {"multicast_interface", "a name or a subnet", "the one that the other members are on",
     "the interface for groups over UDP", .is_filter = true, TEXT(multicast_interface)},
    {"multicast_hops", "1 to 255", "1; 16 if a member is on another subnet",
     "the hop limit (TTL) of a group's datagrams", NUMBER(multicast_hops, 1, 255)},
    {"multicast_buffer", "4096 to 536870912 bytes", "4194304",
     "the receive buffer that a group asks for", NUMBER(multicast_buffer, 4L * KIB, 512L * MIB)},
    {"multicast_offload", "both, send or off", "both",
     "whether groups use UDP_SEGMENT to send and UDP_GRO to receive", .is_choice = true,
     .parse = parse_multicast_offload},
    {"probe_timeout", "seconds above 0", "3",
     "how long a group probes before it calls a receiver deaf", SECONDS(probe_timeout)},
    {"join_timeout", "seconds above 0", "60", "how long the join waits for the other ranks",
     SECONDS(join_timeout)},
    {"peer_timeout", "seconds above 0", "30", "how long a host may be unreachable",
     SECONDS(peer_timeout)},
    {"timeout", "seconds above 0, or none", "none", "the limit for any blocking call",
     .parse = parse_timeout},
    {"progress", "calls or thread", "calls",
     "thread: a thread of the library's advances transfers while the program computes",
     FLAG(progress_thread)},
    {"spin", "seconds above 0, or auto", "auto",
     "how long a wait polls before it sleeps; auto: 0.0003 at most", .parse = parse_spin},
    {"log", LOG_CHOICES, "warn", "what to log", .is_choice = true, .parse = parse_log},
};

const size_t setting_count = COUNT_OF(setting_table);

void setting_variable(const char *name, char *variable, size_t capacity)
{
    snprintf(variable, capacity, PREFIX "%s", name);
    for (char *letter = variable; *letter; letter++)
        if (*letter >= 'a' && *letter <= 'z')
            *letter = (char)(*letter - 'a' + 'A');
}

static bool assigns(const char *assignment, const char *name)
{
    return strncmp(assignment, name, strlen(name)) == 0 && assignment[strlen(name)] == '=';
}

static int check_name(const char *assignment)
{
    char names[ERROR_MAX] = "";
    int length = (int)strcspn(assignment, "= ");

    for (size_t i = 0; i < setting_count; i++) {
        if (assigns(assignment, setting_table[i].name))
            return 0;
        text_append(names, sizeof names, "%s%s", i ? ", " : "", setting_table[i].name);
    }
    return fail(EINVAL, "%s setting \"%.*s\": write name=value, with one of the names %s",
                assignment[length] == '=' ? "unknown" : "malformed", length, assignment, names);
}

static const char *listed_value(const char *const *list, const char *name)
{
    const char *value = NULL;

    for (; list && *list; list++)
        if (assigns(*list, name))
            value = *list + strlen(name) + 1;
    return value;
}

static int parse(struct settings *settings, const struct setting *setting, const char *value)
{
    void *member = (char *)settings + setting->offset;
    int choice = setting->is_choice ? text_choice(setting->choices, value) : 0;

    if (choice < 0 || (setting->is_filter && !filter_is_valid(value)))
        return -EINVAL;
    switch (setting->type) {
    case SETTING_FLAG:
        *(bool *)member = choice == 1;
        return 0;
    case SETTING_INT:
        return read_int(value, setting->min, setting->max, member);
    case SETTING_SECONDS:
        return read_seconds(value, member);
    case SETTING_TEXT:
        return read_text(value, member, (size_t)setting->max);
    default:
        return setting->parse(settings, value);
    }
}

static int apply(struct settings *settings, const struct setting *setting, const char *const *list)
{
    const char *listed = listed_value(list, setting->name);
    char variable[48], shown[160] = "...";

    setting_variable(setting->name, variable, sizeof variable);
    /* The two ways of giving a key are one setting: either in the list overrides both variables. */
    bool overridden = strncmp(setting->name, "key", 3) == 0 &&
                      (listed_value(list, "key") || listed_value(list, "key_file"));
    const char *value = listed || overridden ? listed : getenv(variable);
    if (!value || !*value)
        return 0;
    error_set("%s", "");
    if (parse(settings, setting, value) == 0)
        return 0;
    if (!setting->secret)
        text_from_bytes(shown, sizeof shown, value, strlen(value));
    return fail(EINVAL, "bad setting %s=%s%s%s%s%s%s: it takes %s", setting->name, shown,
                listed ? "" : " (from ", listed ? "" : variable, listed ? "" : ")",
                *error_text() ? ": " : "", error_text(), setting->choices);
}

static int check_encrypt(const struct settings *settings)
{
    size_t count = (size_t)settings->transport_count;

    if (settings->encrypt != ENCRYPT_ALL)
        return 0;
    if (!memchr(settings->transports, TRANSPORT_TCP, count) &&
        !memchr(settings->transports, TRANSPORT_SHM, count))
        return fail(EINVAL, "bad setting encrypt=all: it refuses RDMA and libfabric, and the "
                            "transports setting allows nothing else. Add tcp to transports");
    if (settings->broadcast_multicast)
        return fail(EINVAL, "bad setting encrypt=all: it refuses multicast, which "
                            "broadcast=multicast asks for. Set broadcast=tree");
    return 0;
}

int settings_load(struct settings *settings, const char *const *list)
{
    int rc = secret_init();

    *settings = (struct settings){
        .rank = RANK_UNSET,
        .transports = {TRANSPORT_SHM, TRANSPORT_VERBS, TRANSPORT_FABRIC, TRANSPORT_TCP},
        .transport_count = 4,
        .paths = PATHS_MAX,
        .gid_index = -1,
        .traffic_class = -1,
        .cm = CM_ANY,
        .single_copy = true,
        .segments_up_to = 16,
        .reconnect = true,
        .on_demand_paging = true,
        .multicast_gso = true,
        .multicast_gro = true,
        .multicast_buffer = 4 * MIB,
        .probe_timeout = 3 * SECOND,
        .join_timeout = 60 * SECOND,
        .peer_timeout = 30 * SECOND,
        .timeout = NEVER,
        .log_level = LOG_WARNING,
    };
    for (const char *const *each = list; rc == 0 && each && *each; each++)
        rc = check_name(*each);
    for (size_t i = 0; rc == 0 && i < setting_count; i++)
        rc = apply(settings, &setting_table[i], list);
    if (rc == 0)
        rc = check_encrypt(settings);
    if (rc < 0 || !settings->size)
        return rc;
    if (settings->rank >= settings->size)
        return fail(EINVAL, "bad setting rank=%d: with size=%d it takes 0 to %d, or auto",
                    settings->rank, settings->size, settings->size - 1);
    if (settings->min_size > settings->size)
        return fail(EINVAL, "bad setting min_size=%d: it takes 1 to size, which is %d",
                    settings->min_size, settings->size);
    return 0;
}

static bool is_allowed(const char *assignment, const char *allowed)
{
    char name[32];

    while (text_next_item(&allowed, name, sizeof name))
        if (assigns(assignment, name))
            return true;
    return false;
}

int settings_override(struct settings *settings, const char *const *list, const char *allowed)
{
    int rc = 0;

    for (const char *const *each = list; each && *each; each++)
        if (!is_allowed(*each, allowed))
            return fail(EINVAL, "bad setting \"%.60s\": write name=value, with one of the names %s",
                        *each, allowed);
    for (size_t i = 0; rc == 0 && i < setting_count; i++)
        if (listed_value(list, setting_table[i].name))
            rc = apply(settings, &setting_table[i], list);
    return rc;
}

static bool is_known(const char *assignment)
{
    char variable[48];

    for (size_t i = 0; i < setting_count; i++) {
        setting_variable(setting_table[i].name, variable, sizeof variable);
        if (assigns(assignment, variable))
            return true;
    }
    return assigns(assignment, PREFIX "LAUNCHER");
}

void settings_warn_unknown(const struct log *log)
{
    for (char **each = environ; each && *each; each++)
        if (strncmp(*each, PREFIX, strlen(PREFIX)) == 0 && !is_known(*each))
            log_say(log, LOG_WARNING, "%.*s is not a setting and has no effect: see wireup --help",
                    (int)strcspn(*each, "="), *each);
}
