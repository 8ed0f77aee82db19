/* An inner call for the Python package, whose arrays may outlive the region that they are in. */
#ifndef WIREUP_API_KEPT_MEMORY_H
#define WIREUP_API_KEPT_MEMORY_H

#include "util/util.h"

#include <wireup/wireup.h>

/* Leaves an allocated region's memory mapped when the region closes. Returns the size that the
 * caller must then give to munmap. */
size_t region_keep_memory(wu_region *region);

#endif
