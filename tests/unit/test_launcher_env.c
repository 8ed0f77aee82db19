/* What is read from Slurm's variables. */
#include "bootstrap/launcher_env.h"
#include "unit.h"

#include <errno.h>

static struct launcher_env env;

static int in_a_step(void **state)
{
    (void)state;
    clearenv();
    setenv("SLURM_PROCID", "1", 1);
    setenv("SLURM_STEP_NUM_TASKS", "4", 1);
    setenv("SLURM_STEP_NODELIST", "n[1-2]", 1);
    return setenv("SLURM_STEP_ID", "0", 1);
}

static void detect_with(const char *name, const char *value)
{
    setenv(name, value, 1);
    assert_int_equal(launcher_env_detect(&env, &(struct settings){.rank = RANK_UNSET}), 0);
}

TEST(rank_0_is_on_the_first_node_of_the_list)
{
    static const char *const lists[][2] = {
        {"n1", "n1"},
        {"a,b", "a"},
        {"lx[15,18,32-33]", "lx15"},
        {"n[0000-1023]", "n0000"},
        {"a[1-3],b7", "a1"},
        {"b7,a[1-3]", "b7"},
        {"r[2-3]_b[0-4]", "r2_b0"},
        {"foo[0-4]-eth2,x", "foo0-eth2"},
        {"gpu-a100-[07,09].example", "gpu-a100-07.example"},
        {"n[7", "n7"},
        {"n[", "n"},
        {"n]1", "n]1"},
    };

    for (size_t i = 0; i < sizeof lists / sizeof *lists; i++) {
        detect_with("SLURM_STEP_NODELIST", lists[i][0]);
        assert_string_equal(env.host, lists[i][1]);
    }
}

TEST(an_empty_list_needs_a_root)
{
    setenv("SLURM_STEP_NODELIST", "", 1);
    assert_int_equal(launcher_env_detect(&env, &(struct settings){.rank = RANK_UNSET}), -EINVAL);
    assert_int_equal(
        launcher_env_detect(&env, &(struct settings){.rank = RANK_UNSET, .root = "n:1"}), 0);
    assert_string_equal(env.host, "");
}

TEST(a_name_of_any_length_stays_in_bounds)
{
    char list[4 * HOST_TEXT_MAX] = "";

    memset(list, 'n', sizeof list - 1);
    detect_with("SLURM_STEP_NODELIST", list);
    assert_int_equal(strlen(env.host), HOST_TEXT_MAX - 1);
}

TEST(a_step_on_one_node_stays_on_loopback)
{
    detect_with("SLURM_STEP_NODELIST", "n1");
    detect_with("SLURM_STEP_NUM_NODES", "1");
    assert_string_equal(env.host, "localhost");
    assert_int_equal(env.rank, 1);
    assert_int_equal(env.size, 4);
}

TEST(the_shell_of_an_allocation_is_no_rank)
{
    detect_with("SLURM_PROCID", "0");
    detect_with("SLURM_STEP_ID", "4294967290");
    assert_null(env.launcher);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(rank_0_is_on_the_first_node_of_the_list, in_a_step),
        cmocka_unit_test_setup(an_empty_list_needs_a_root, in_a_step),
        cmocka_unit_test_setup(a_name_of_any_length_stays_in_bounds, in_a_step),
        cmocka_unit_test_setup(a_step_on_one_node_stays_on_loopback, in_a_step),
        cmocka_unit_test_setup(the_shell_of_an_allocation_is_no_rank, in_a_step),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
