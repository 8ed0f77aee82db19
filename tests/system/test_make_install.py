"""make install's prefix, and make uninstall."""
import shutil

import pytest
from harness import BUILD, SOURCE

pytestmark = pytest.mark.unsanitized


@pytest.mark.parametrize("given, meant", [
    ("~/.local", "/home/ann/.local"), ("~", "/home/ann"), ("/opt/~", "/opt/~"),
    ("here", f"{SOURCE}/here")])
def test_the_prefix_is_made_absolute(here, given, meant):
    """dash leaves a tilde alone after PREFIX=."""
    plan = here.run("make", "--dry-run", "-C", SOURCE, "install", f"PREFIX={given}",
                    env={"HOME": "/home/ann"})
    assert f'-DCMAKE_INSTALL_PREFIX="{meant}"' in plan.out


def test_uninstall_removes_what_was_installed_and_nothing_else(here, scratch):
    uninstall = ["make", "-C", SOURCE, "uninstall", f"BUILD={scratch}", f"DESTDIR={scratch}/stage"]
    assert "nothing was installed" in here.run(*uninstall, status=2).err

    # A copy of the script, so that the list of files is written here and not in the build.
    (scratch / "release").mkdir()
    script = shutil.copy(BUILD / "cmake_install.cmake", scratch / "release")
    here.run("sed", "-i", f"/^ *file(WRITE/s|{BUILD}|{scratch}/release|", script)
    here.run("cmake", "--install", "release", "--prefix", "/a prefix",
             env={"DESTDIR": scratch / "stage"})
    prefix = scratch / "stage/a prefix"
    (prefix / "bin/other").touch()
    assert (prefix / "bin/wireup").exists()
    here.run(*uninstall)
    assert [path.name for path in prefix.rglob("*") if not path.is_dir()] == ["other"]
    assert list(prefix.rglob("wireup*")) == []
