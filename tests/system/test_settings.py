"""Settings, as a program gives them and as the environment does, and the log."""
import re

import pytest
from harness import scenario

pytestmark = pytest.mark.quick

SECONDS = ["soon", "-1", "0", "1e999", "nan", "5s"]
# name: (a part of the choices that the error must give, bad values)
BAD = {
    "rank": ("auto", ["-1", "one", "1.5", "99999999999999999999"]),
    "size": ("1 to", ["0", "-4", "4x", "4294967298"]),
    "root": ("host:port", ["host", "host:", "host:65536", "[::1", "::1:80", "/" + "x" * 200]),
    "min_size": ("1 to", ["0", "some"]),
    "connect": ("lazy", ["eager"]),
    "key_file": ("readable", ["missing", "/dev/null", "."]),
    "boot": ("launcher", ["pigeon"]),
    "transports": ("tcp", ["pigeon", "shm,pigeon", ","]),
    "interfaces": ("subnet", ["10.0.0.0/33", "^"]),
    "paths": ("1 to 16", ["0", "17"]),
    "device": ("name:port", ["a,,b", "a:0", "a,b:port", ":1"]),
    "ports": ("range", ["0", "70000", "9-8", "1-", "http"]),
    "run_dir": ("directory", ["/" + "x" * 200]),
    "single_copy": ("off", ["yes"]),
    "spin": ("auto", ["0", "long"]),
    "max_transfer": ("1024", ["1023", "-1", "big"]),
    "join_timeout": ("seconds", SECONDS),
    "peer_timeout": ("seconds", SECONDS),
    "timeout": ("seconds", SECONDS),
    "log": ("debug", ["loud"]),
}


def join(here, *given, **environment):
    return here.run(*scenario("try_to_join", *given), settings=environment)


@pytest.mark.parametrize("name", BAD)
def test_a_bad_value_is_named_with_its_choices(here, name):
    choices, values = BAD[name]
    for value in values:
        for result in join(here, f"{name}={value}"), join(here, **{name: value}):
            assert result.out.startswith("refused EINVAL"), value
            assert name in result.out and choices in result.out


@pytest.mark.parametrize("given, named", [
    (["colour=red"], ["colour", "transports"]),
    (["rank"], ["rank", "name=value"]),
    (["rank=4", "size=4", "root=./root"], ["rank=4", "0 to 3"]),
    (["rank=0", "size=4", "min_size=5", "root=./root"], ["min_size", "4"]),
    (["rank=1", "size=2"], ["root"]),
    (["size=2", "root=./root"], ["rank"]),
    (["boot=launcher"], ["launcher"]),
], ids=lambda words: ",".join(words))
def test_settings_that_make_no_sense_are_refused(here, given, named):
    out = join(here, *given).out
    assert out.startswith("refused EINVAL")
    assert [word for word in named if word not in out] == []


def test_no_settings_make_a_silent_job_of_one_rank(here):
    result = join(here)
    assert (result.out, result.err) == ("joined 0 of 1\n", "")


def test_the_program_overrides_the_environment(here):
    assert join(here, "transports=shm", transports="pigeon").out == "joined 0 of 1\n"


def test_an_unknown_variable_is_only_a_warning(here):
    result = join(here, colour="red")
    assert result.out == "joined 0 of 1\n"
    assert "WIREUP_COLOUR" in result.err
    assert join(here, colour="red", log="off").err == ""


def test_a_logger_replaces_standard_error(here):
    for rank in here.run_ranks(2, *scenario("log_to_two_loggers"),
                               settings={"log": "debug", "colour": "red"}):
        during_join, later = rank.out.split("\njoined\n")
        assert re.search(r"^thread-logger 4 .*WIREUP_COLOUR", during_join, re.M)
        assert {line.split()[0] for line in later.splitlines()} == {"job-logger"}
        assert rank.err == ""
