/* Every setting, defined once: help and docs come from this table. */
#ifndef WIREUP_UTIL_SETTINGS_H
#define WIREUP_UTIL_SETTINGS_H

#include "util/log.h"

enum {
    RANKS_MAX = 1 << 20,
    RANK_UNSET = -1,
    RANK_AUTO = -2,
    SETTING_TEXT_MAX = 512,
    KEY_MAX = 4096,
    RUN_DIR_MAX = 75, /* leaves room for a socket's name in sun_path */
    TRANSPORTS_MAX = 8,
    DEVICE_NAME_MAX = 63,
    PATHS_MAX = 16,
};

/* A key that is this and 64 digits gives the hash itself. The launcher passes keys on so. */
#define HASHED_KEY_PREFIX "hash:"

/* These numbers are sent to other ranks. */
enum transport_id { TRANSPORT_SHM, TRANSPORT_TCP, TRANSPORT_VERBS, TRANSPORT_FABRIC, TRANSPORTS };
extern const char *const transport_names[TRANSPORTS];

/* The verbs connection methods, best first. These numbers are sent too. */
enum cm_method { CM_ANY = -1, CM_XRC, CM_OOB, CM_RDMACM, CM_METHODS };
extern const char *const cm_names[CM_METHODS];

/* The values of `encrypt`. These numbers are sent too. */
enum encrypt_mode { ENCRYPT_TCP, ENCRYPT_ALL, ENCRYPT_OFF, ENCRYPT_MODES };
extern const char *const encrypt_names[ENCRYPT_MODES];

struct settings {
    int rank;     /* or RANK_UNSET, RANK_AUTO */
    int size;     /* 0: unset */
    int min_size; /* 0: all */
    char root[SETTING_TEXT_MAX];
    char job[SETTING_TEXT_MAX];
    char boot[16];
    bool connect_all, progress_thread;
    bool reconnect;
    bool on_demand_paging;
    bool has_key;        /* also with key=none */
    bool key_is_none;    /* then the hash is all zeros */
    bool key_is_default; /* the join has read it from the user's default key */
    uint8_t key[32];     /* a hash of the key as given */
    enum encrypt_mode encrypt;
    uint8_t transports[TRANSPORTS_MAX];
    int transport_count;
    bool transports_given;
    char interfaces[SETTING_TEXT_MAX];
    char advertise[SETTING_TEXT_MAX]; /* a name or an address */
    int advertise_port;               /* where first_port is published; 0: at itself */
    int first_port, last_port;        /* 0: any */
    char run_dir[RUN_DIR_MAX + 1];
    bool single_copy, always_single_copy;
    int segments_up_to;
    int paths;                     /* the most that a pair sends on */
    char device[SETTING_TEXT_MAX]; /* a list: see util/device_list.h */
    int gid_index;                 /* -1: chosen */
    enum cm_method cm;
    int traffic_class; /* -1: the site's */
    int service_level;
    bool keeps_port_mtu; /* no user's: a test of the network must not work round lost packets */
    char provider[DEVICE_NAME_MAX + 1];
    bool endpoint_given, endpoint_is_msg;
    size_t max_transfer;                         /* 0: unset */
    int64_t join_timeout, peer_timeout, timeout; /* nanoseconds; `timeout` may be NEVER */
    int64_t spin;                                /* nanoseconds; 0: chosen */
    int log_level;

    bool broadcast_multicast, multicast_gso, multicast_gro;
    char multicast_interface[SETTING_TEXT_MAX];
    int multicast_hops; /* 0: chosen */
    int multicast_buffer;
    int64_t probe_timeout;
};

/* Whether libfabric is wanted even on a host without a device that needs it. */
static inline bool settings_ask_for_fabric(const struct settings *settings)
{
    return settings->transports_given || *settings->provider || settings->endpoint_given;
}

struct setting {
    const char *name;
    const char *choices;  /* what a value may be, in words */
    const char *fallback; /* the default, in words */
    const char *meaning;
    bool secret;    /* never show its value */
    bool is_choice; /* only the words in `choices` are accepted; the second turns a flag on */
    bool is_filter; /* only an interface filter is accepted (address_syntax.h) */
    enum { SETTING_CUSTOM, SETTING_FLAG, SETTING_INT, SETTING_SECONDS, SETTING_TEXT } type;
    /* For SETTING_CUSTOM. Returns 0 or -EINVAL, and may give a reason with error_set. */
    int (*parse)(struct settings *settings, const char *value);
    /* For the others: where in `struct settings` the value goes, and its range or capacity. */
    size_t offset;
    long min, max;
};

extern const struct setting setting_table[];
extern const size_t setting_count;

/* Reads the defaults, then the environment, then `list` (NULL, or NULL-terminated "name=value").
 * An empty value means the default. A bad one gives -EINVAL, naming the setting and its choices. */
int settings_load(struct settings *settings, const char *const *list);

/* Applies `list` alone, which may hold only the settings in `allowed` (comma-separated). */
int settings_override(struct settings *settings, const char *const *list, const char *allowed);

/* Takes the key from a file. Returns a negative errno without a text: -ENODATA if it is empty. */
int settings_read_key(struct settings *settings, const char *path);

/* Warns of each WIREUP_* variable that is no setting. */
void settings_warn_unknown(const struct log *log);

/* The variable for a setting: "peer_timeout" gives "WIREUP_PEER_TIMEOUT". */
void setting_variable(const char *name, char *variable, size_t capacity);

#endif
