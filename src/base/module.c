/* Finds and loads a module. */
#include "base/module.h"

#include "base/error.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* A program that was linked statically has no library to look beside. */
static void find(const char *name, char path[PATH_MAX])
{
    static const char here;
    /* The command has its own copy of this file, and the library's functions by name. */
    const void *anchor = dlsym(RTLD_DEFAULT, "wu_version");
    Dl_info own;
    const char *slash =
        dladdr(anchor ? anchor : &here, &own) && own.dli_fname ? strrchr(own.dli_fname, '/') : NULL;

    if (slash)
        snprintf(path, PATH_MAX, "%.*s/%s", (int)(slash - own.dli_fname), own.dli_fname, name);
    if (!slash || access(path, F_OK) < 0)
        snprintf(path, PATH_MAX, "%s/%s", WIREUP_LIBRARY_DIR, name);
}

const void *module_load(const char *name)
{
    char path[PATH_MAX];

    find(name, path);
    void *library = dlopen(path, RTLD_NOW | RTLD_NODELETE);
    if (!library) {
        error_set("%s", dlerror());
        return NULL;
    }
    const char *const *module = dlsym(library, MODULE_SYMBOL);
    dlclose(library);
    if (module && strcmp(*module, WIREUP_VERSION) == 0)
        return module;
    error_set("%s is of wireup %s, but the library is of %s", path, module ? *module : "?",
              WIREUP_VERSION);
    return NULL;
}

const void *module_symbol(const void *inside, const char *name)
{
    Dl_info module;
    void *library =
        dladdr(inside, &module) ? dlopen(module.dli_fname, RTLD_NOW | RTLD_NOLOAD) : NULL;
    const void *symbol = library ? dlsym(library, name) : NULL;

    if (library)
        dlclose(library);
    if (!symbol)
        error_set("a module of wireup lacks %s: install one that matches the library", name);
    return symbol;
}
