/* What the oldest supported headers lack. A kernel that does not know one of the constants refuses
 * it, and each user copes with that. */
#ifndef WIREUP_UTIL_LINUX_H
#define WIREUP_UTIL_LINUX_H

#include <errno.h>
#include <fcntl.h>
#include <netinet/udp.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#ifndef TEMP_FAILURE_RETRY /* repeats a call that a signal has interrupted; musl lacks it */
#define TEMP_FAILURE_RETRY(call)                           \
    __extension__({                                        \
        long outcome;                                      \
        while ((outcome = (call)) == -1 && errno == EINTR) \
            continue;                                      \
        outcome;                                           \
    })
#endif

#ifndef UDP_SEGMENT
#define UDP_SEGMENT 103 /* Linux 4.18 */
#endif

#ifndef UDP_GRO
#define UDP_GRO 104 /* Linux 5.0 */
#endif

#ifndef F_SEAL_FUTURE_WRITE
#define F_SEAL_FUTURE_WRITE 0x10 /* Linux 5.1 */
#endif

#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22 /* Linux 5.14 */
#endif

#ifndef SO_NETNS_COOKIE
#define SO_NETNS_COOKIE 71 /* Linux 5.14; SPARC and PA-RISC number it differently */
#endif

#ifndef MFD_NOEXEC_SEAL
#define MFD_NOEXEC_SEAL 0x8U /* Linux 6.3 */
#endif

#endif
