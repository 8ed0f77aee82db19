/* Code that needs a large library lives in a module, which only a job that uses it loads. */
#ifndef WIREUP_BASE_MODULE_H
#define WIREUP_BASE_MODULE_H

/* A module exports one struct under this name, whose first field is its WIREUP_VERSION. */
#define MODULE_SYMBOL "wu_module"

/* Loads a file from the library's directory, for good. NULL, with an error text, on failure. */
const void *module_load(const char *name);

/* Another export of the loaded module that `inside` points into. NULL as above. */
const void *module_symbol(const void *inside, const char *name);

#endif
