/* The receiving end of striping over TCP: takes fragments from bulk paths, and acknowledges them.
 */
#ifndef WIREUP_PROTO_STRIPE_INPUT_H
#define WIREUP_PROTO_STRIPE_INPUT_H

#include "peer/bulk_path.h"
#include "proto/request.h"

/* A bulk path has come up, or has closed. Either rank may own it. */
void stripe_input_on_path_change(struct bulk_path *bulk);

/* `size` bytes for the request have come whole, on the path with this number, or 0 for the first.
 * Call it before rndv_payload_arrived. */
void stripe_input_acknowledge(struct wu_request *request, size_t size, uint32_t path_number);

/* The rest of any fragment that is coming in for the request is discarded. With `forgets`, the
 * request is ending, so such a fragment also fails its path. */
void stripe_input_drop(struct wu_request *request, bool forgets);

#endif
