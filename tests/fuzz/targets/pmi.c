/* A PMI-1 launcher's replies to all that a rank asks. */
#include "fuzz.h"

#include "bootstrap/pmi.h"
#include "util/clock.h"
#include "util/fd.h"

#include <stdio.h>
#include <unistd.h>

TARGET(pmi)
{
    uint8_t value[64] = {0};
    struct writer writer = writer_on(value, sizeof value);
    struct pmi pmi = {.deadline = clock_after(3600 * SECOND)};
    static char variable[32];
    int far, rc;

    snprintf(variable, sizeof variable, "PMI_FD=%d", socket_of(input, &far));
    putenv(variable);
    if ((rc = pmi_open(&pmi, "PMI_FD")) || (rc = pmi_put(&pmi, "key", reader_on(value, 10))) ||
        (rc = pmi_barrier(&pmi)) || (rc = pmi_get(&pmi, "key", &writer))) {
        REQUIRE((rc == -EPROTO || rc == -ECONNRESET) && is_printable(error_text()));
    } else {
        pmi_finalize(&pmi);
    }
    fd_close(&pmi.fd);
    close(far);
}
