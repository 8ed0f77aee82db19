/* NO_SIGPIPE takes only the signal that its own block raises, and leaves the mask as it was. */
#include "unit.h"
#include "util/signals.h"

#include <signal.h>
#include <unistd.h>

static int write_to_a_closed_pipe(void)
{
    int ends[2];

    assert_int_equal(pipe(ends), 0);
    close(ends[0]);
    {
        NO_SIGPIPE;
        assert_int_equal(write(ends[1], "x", 1), -1);
    }
    int code = errno;
    close(ends[1]);
    return code;
}

static void expect_state(bool is_blocked, bool is_pending)
{
    sigset_t set;

    sigprocmask(SIG_BLOCK, NULL, &set);
    assert_int_equal(sigismember(&set, SIGPIPE), is_blocked);
    sigpending(&set);
    assert_int_equal(sigismember(&set, SIGPIPE), is_pending);
}

TEST(the_programs_mask_and_its_own_signal_stay)
{
    sigset_t only;

    sigemptyset(&only);
    sigaddset(&only, SIGPIPE);
    signal(SIGPIPE, SIG_DFL);
    sigprocmask(SIG_UNBLOCK, &only, NULL);
    assert_int_equal(write_to_a_closed_pipe(), EPIPE);
    expect_state(false, false);

    sigprocmask(SIG_BLOCK, &only, NULL);
    assert_int_equal(write_to_a_closed_pipe(), EPIPE);
    expect_state(true, false);

    raise(SIGPIPE);
    assert_int_equal(write_to_a_closed_pipe(), EPIPE);
    expect_state(true, true);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_programs_mask_and_its_own_signal_stay)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
