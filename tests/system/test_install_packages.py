"""scripts/install-packages, on a made-up system that lacks two packages."""
import pytest
from harness import SOURCE

pytestmark = pytest.mark.quick

INSTALL = "apt-get install -y -qq --no-install-recommends cmake libsodium-dev"


def install(here, uid, sudo=None, **options):
    """Runs the script with nothing but stand-ins in its PATH."""
    tools = {"dpkg-query": 'case $4 in cmake | libsodium-dev) exit 1 ;; esac; echo installed',
             "id": f"echo {uid}", "apt-get": 'echo apt-get "$@"', "true": "",
             "grep": 'exec /bin/grep "$@"', "env": 'exec /usr/bin/env "$@"', "sudo": sudo}
    for name, script in tools.items():
        if script is not None:
            (here.directory / name).write_text(f"#!/bin/sh\n{script}\n")
            (here.directory / name).chmod(0o755)
    env = {"PATH": here.directory, "INSTALL_DEPS": options.pop("allowed", "yes")}
    return here.run(SOURCE / "scripts/install-packages", "test", env=env, **options)


@pytest.mark.parametrize("uid, sudo", [(0, None), (1000, 'exec "$@"')], ids=["root", "sudo"])
def test_it_says_what_it_installs_first(here, uid, sudo):
    assert install(here, uid, sudo).out.splitlines() == [
        "Installing with apt-get: cmake libsodium-dev", "apt-get update -qq", INSTALL]


@pytest.mark.parametrize("uid, sudo, allowed", [(1000, None, "yes"), (1000, "exit 1", "yes"),
                                                (0, None, "no")],
                         ids=["no-sudo", "sudo-refuses", "not-allowed"])
def test_it_gives_the_command_when_it_may_not_install(here, uid, sudo, allowed):
    result = install(here, uid, sudo, allowed=allowed, status=1)
    assert result.err.endswith("apt-get install --no-install-recommends cmake libsodium-dev\n")
    assert "apt-get update" not in result.out
