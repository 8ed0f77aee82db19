/* The user's default key, for a join to which neither the launcher nor a setting gives one. */
#ifndef WIREUP_BOOTSTRAP_KEY_H
#define WIREUP_BOOTSTRAP_KEY_H

#include "bootstrap/boot.h"

/* Puts the default key in the settings, unless they have a key. Its file is made at first use. */
int key_take_default(struct boot *boot);

/* Where the default key is, or would be made. Returns 0 or a negative errno. */
int key_default_path(char *text, size_t size);

/* Appends to the present error text what to do about ranks whose keys differ. */
void key_add_advice(const struct boot *boot);

#endif
