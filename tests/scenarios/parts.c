/* What a message in parts costs in memory. */
#include "support/case.h"

enum { BULK = 32 << 20 };

/* A copy of either large part would show in the peak of the resident memory. */
CASE(move_large_parts_without_a_copy, .ranks = 2)
{
    char *buffer = malloc(BULK), header[24] = "";
    size_t cut = me == 0 ? BULK / 2 : BULK / 3;
    struct iovec parts[] = {{header, sizeof header}, {buffer + cut, BULK - cut}, {buffer, cut}};
    wu_request *request;

    CHECK(buffer);
    memset(buffer, me == 0, BULK);
    long peak_kib = self_status("VmHWM");
    OK(outcome((me == 0 ? wu_isendv : wu_irecvv)(job, 1 - me, 1, parts, 3, &request), &request));
    CHECK(!memchr(buffer, 0, BULK));
    AT_MOST(self_status("VmHWM") - peak_kib, 0.25 * BULK / 1024);
    free(buffer);
}
