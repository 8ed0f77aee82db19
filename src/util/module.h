/* Code that needs a large library lives in a module, which only a job that uses it loads. */
#ifndef WIREUP_UTIL_MODULE_H
#define WIREUP_UTIL_MODULE_H

#include "util/error.h"

/* The release, and a hash of its sources. The build gives each library its own copy. */
extern const char build_name[];

/* A module exports one struct under this name, which starts with a module_header. */
#define MODULE_SYMBOL "wu_module"

struct module_header {
    const char *build_name;
    /* As the loader has bound it for the module. NULL if the module uses no inner code. */
    const char *(*error_text)(void);
};

/* Loads a file from the library's directory, for good. NULL, with an error text, on failure. */
const void *module_load(const char *name);

/* Another export of the loaded module that `inside` points into. NULL as above. */
const void *module_symbol(const void *inside, const char *name);

#endif
