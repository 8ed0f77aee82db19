/* Finds and loads a module. */
#include "util/module.h"

#include "util/error.h"
#include "util/text.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The kernel's name for the file that is mapped at `address`. For the main program that is what
 * /proc/self/exe gives, except that it stays right when the program is started through ld.so. */
static bool find_mapped(const void *address, char file[PATH_MAX])
{
    FILE *maps = fopen("/proc/self/maps", "re");
    char *line = NULL, *rest;
    size_t capacity = 0;
    bool found = false;

    if (!maps)
        return false;
    while (!found && getdelim(&line, &capacity, '\n', maps) > 0)
        found = strtoull(line, &rest, 16) <= (uintptr_t)address &&
                (uintptr_t)address < strtoull(rest + 1, NULL, 16) && strchr(line, '/');
    if (found)
        text_copy(file, PATH_MAX, strchr(line, '/'));
    free(line);
    fclose(maps);
    return found;
}

struct search {
    uintptr_t address;
    int objects_seen;
    const char *name;
};

static int search_object(struct dl_phdr_info *object, size_t size, void *arg)
{
    struct search *search = arg;

    (void)size;
    if (search->objects_seen++ == 0) /* the main program */
        return 0;
    for (int i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        if (segment->p_type == PT_LOAD &&
            search->address - object->dlpi_addr - segment->p_vaddr < segment->p_memsz)
            search->name = object->dlpi_name;
    }
    return search->name != NULL;
}

/* The absolute name of the library, or of a program that was linked statically. The loader's name
 * for a library may be relative to a directory that is no longer current, and its name for a
 * program may be argv[0]. */
static bool find_own_file(char file[PATH_MAX])
{
    struct search search = {.address = (uintptr_t)build_name};

    if (!dl_iterate_phdr(search_object, &search) || *search.name != '/')
        return find_mapped(build_name, file);
    text_copy(file, PATH_MAX, search.name);
    return true;
}

static void find(const char *name, char path[PATH_MAX])
{
    bool is_known = find_own_file(path);

    if (is_known) {
        strrchr(path, '/')[1] = '\0';
        text_append(path, PATH_MAX, "%s", name);
    }
    if (!is_known || access(path, F_OK) < 0)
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
    const struct module_header *module = dlsym(library, MODULE_SYMBOL);
    dlclose(library);
    if (!module || strcmp(module->build_name, build_name) != 0)
        error_set("%s is of wireup %s, but the library is of %s: install both from one build", path,
                  module ? module->build_name : "?", build_name);
    else if (module->error_text && module->error_text() != error_text())
        error_set("%s cannot use the wireup that is linked into this program: link with the flags "
                  "of `pkg-config --static --libs wireup`, or with the shared library",
                  path);
    else
        return module;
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
