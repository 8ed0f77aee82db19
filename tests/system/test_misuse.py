"""Bad arguments to the library's calls, and bad words on the command line."""
import pytest
from command_tools import Terminal
from fabric_tools import SAMPLES
from harness import WIREUP, scenario

quick = pytest.mark.quick


def test_bad_arguments_are_named_and_harm_nothing(network):
    network.run_ranks(2, *scenario("give_bad_arguments"))


@quick
@pytest.mark.parametrize("case", ["wait_on_two_jobs", "send_much_to_oneself"])
def test_a_wait_that_could_not_end_is_refused(here, case):
    here.run(*scenario(case))


@quick
@pytest.mark.parametrize("words, why", [
    ("report", "give the file that --json saved"),
    ("report lat.json bw.json", "give one file, and another to compare with as --baseline"),
    ("report lat.json --rejudge", "only results of check and perf matrix can be judged again"),
    ("report lat.json --baseline none.json", "--baseline: cannot read none.json"),
    ("report info.json --csv -", "--csv: info.json has no rows"),
    ("perf matrix -s 8,64", "perf matrix takes one size above 0"),
    ("perf matrix -s 0", "perf matrix takes one size above 0")])
def test_words_that_make_no_sense_together_are_refused(here, words, why):
    job = here.run(WIREUP, *words.split(), cwd=SAMPLES, status=2)
    assert why in job.err and not job.out


@pytest.mark.parametrize("words, why", [
    ("perf lat --listen --bind core", "use taskset instead"),
    ("perf mcast --standalone send --group 239.1.2.3 --max-loss 1", "hears from no receiver")])
def test_flags_that_would_do_nothing_are_refused(network, words, why):
    assert why in network.run(WIREUP, *words.split(), status=2).err


@quick
@pytest.mark.parametrize("command", ["", "check", "perf lat"])
def test_help_as_a_word_is_the_same_as_the_flag(here, command):
    said = here.run(WIREUP, "help", *command.split()).out
    assert said == here.run(WIREUP, *command.split(), "--help").out and "wireup" in said


@quick
def test_the_agent_refuses_a_terminal(here):
    with Terminal(here, WIREUP, "agent") as terminal:
        assert "leave -t out of --rsh" in terminal.finish(2)
