/* The public header, with its functions visible outside the library. All else is hidden. */
#ifndef WIREUP_BASE_EXPORTS_H
#define WIREUP_BASE_EXPORTS_H

#pragma GCC visibility push(default)
#include <wireup/wireup.h>
#pragma GCC visibility pop

#endif
