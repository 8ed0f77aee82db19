/* What `info` says of libfabric's providers. The fabric module asks them. */
#include "bench/info/info.h"

#include "transport/ofi_module.h"
#include "util/module.h"

static void add_provider(void *arg, const struct provider_summary *facts)
{
    json_array_append_new(
        arg, json_pack("{so ss? so sb sb ss?}", "name", report_string(facts->name), "endpoint",
                       facts->endpoint, "domains",
                       facts->domains ? report_string(facts->domains) : json_null(), "usable",
                       !facts->why_not, "software", facts->is_software, "reason", facts->why_not));
}

static bool is_left_out(void)
{
    struct settings settings;

    if (settings_load(&settings, NULL) < 0)
        return false;
    for (int i = 0; i < settings.transport_count; i++)
        if (settings.transports[i] == TRANSPORT_FABRIC)
            return false;
    return true;
}

static json_t *absent(const char *why)
{
    return json_pack("{sn so s[]}", "version", "reason", report_string(why), "providers");
}

json_t *info_libfabric(struct report *report)
{
    (void)report;
    if (is_left_out())
        return absent("the transports setting leaves it out");
    const struct fabric_module *module = module_load("libwireup-fabric.so.0");
    if (!module)
        return absent(error_text());
    json_t *providers = json_array();
    uint32_t version = module->list_providers(add_provider, providers);
    return json_pack("{so sn so}", "version",
                     json_sprintf("%u.%u", version >> 16, version & 0xffff), "reason", "providers",
                     providers);
}
