"""InfiniBand hosts on the strict double of libibverbs: see docs/dev/rdma-testing.md."""
import json

import pytest

from .build import program
from .process import Place

FABRIC = program("verbs-fabric")
COMPLAINT = "verbs double: violation: "
NO_DOUBLE = "built without rdma-core"
needs_double = pytest.mark.skipif(not FABRIC.exists(), reason=NO_DOUBLE)


class Double:
    """A fabric that lasts for the test. Its hosts' processes run in `place`."""

    def __init__(self, place):
        if not FABRIC.exists():
            pytest.skip(NO_DOUBLE)
        self.place = place
        self.socket = place.processes.directory / "fabric"
        script = 'echo "ready $LD_PRELOAD $ASAN_OPTIONS"; exec cat'
        self.fabric = place.start(FABRIC, "--at", self.socket, "sh", "-c", script)
        preload, sanitizer = self.fabric.expect(r"ready (\S+) (\S+)\n").groups()
        self.env = {"LD_PRELOAD": preload, "ASAN_OPTIONS": sanitizer,
                    "VERBS_DOUBLE_FABRIC": self.socket}

    def host(self, number, **options):
        """Each option sets a variable: mtu=1024 is VERBS_DOUBLE_MTU."""
        chosen = {f"VERBS_DOUBLE_{k.upper()}": v for k, v in {"host": number, **options}.items()}
        return Place(self.place.processes, self.place.prefix, {**self.env, **chosen})

    def start_ranks(self, size, *command, per_host=1, options=None, **more):
        return [self.host(1 + rank // per_host, **(options or {}))
                .start_rank(rank, size, *command, **more) for rank in range(size)]

    def _list(self, what):
        lines = self.place.run(FABRIC, "--list", env=self.env).out.splitlines()
        return [entry for entry in map(json.loads, lines) if entry["is"] == what]

    def contexts(self):
        return self._list("context")

    def closed_contexts(self):
        return self._list("closed")

    def qps(self):
        return self._list("qp")

    def mrs(self):
        return self._list("mr")

    def break_qp(self, qp):
        self.place.run(FABRIC, "--break", qp["host"], qp["number"], env=self.env)

    def mute(self, host, is_muted=True):
        self.place.run(FABRIC, "--mute" if is_muted else "--unmute", host, env=self.env)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        """Fails if any process broke a rule, even one whose status the test ignores."""
        # Looked at first, since a process that still runs complains when the fabric ends.
        complained = [p for p in self.place.processes.started if COMPLAINT in p.err]
        self.fabric.popen.stdin.close()
        self.fabric.finish()
        assert not complained and COMPLAINT not in self.fabric.err
