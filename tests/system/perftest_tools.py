"""Runs the two sides of perftest's front end, and reads their tables."""
import signal

from harness import WIREUP, finish_all

TESTS = [f"ib_{verb}_{kind}" for kind in ("bw", "lat") for verb in ("send", "write", "read")]
MIB = 1 << 20


class Pair:
    """A server's place, a client's, and the server's name for the client."""

    def __init__(self, server, client, address):
        self.server, self.client, self.address = server, client, address

    def start(self, line, server_line=None, env=None):
        return [self.server.start(WIREUP, *(server_line or line).split(), env=env),
                self.client.start(WIREUP, *line.split(), self.address, env=env)]

    def run(self, line, server_line=None, status=0):
        """Returns the server and the client."""
        return finish_all(self.start(line, server_line), status)


def rows(process):
    """The numbers in each row of its table."""
    table = process.out.partition(" #bytes")[2].splitlines()[1:]
    return [[float(word) for word in line.split() if word.replace(".", "", 1).isdigit()]
            for line in table if not line.startswith("-")]


def fact(process, label):
    return next(line.partition(":")[2].strip() for line in process.out.splitlines()
                if line.startswith(f" {label} "))


def check_bandwidth(row, size, count, unit=MIB):
    """The columns agree with each other, to within their last digits."""
    assert row[:2] == [size, count]
    peak, average, rate = row[2:5]
    assert rate > 0 and (peak == 0 or peak >= average)
    assert abs(average - rate * 1e6 * size / unit) <= 0.005 + size / unit


def check_latency(row, size, count):
    assert row[:2] == [size, count]
    least, most, median, mean, deviation, p99, p999 = row[2:]
    assert 0 < least <= median <= p99 <= p999 <= most
    assert least <= mean <= most and 0 <= deviation <= most - least


def check_default_run(test, processes, count, size=None):
    for process in processes:
        (row,) = rows(process)
        if test.endswith("bw"):
            check_bandwidth(row, size or 65536, count)
        else:
            check_latency(row, size or 2, count)
        assert not process.err


def outlive_the_server(pair, env):
    """`env` preloads tests/doubles/broken_pipe.c."""
    server, client = pair.start("ib_send_bw -D 600", env=env)
    client.expect("#bytes")
    client.expect("SIGPIPE in (post_send|the double)")
    server.signal(signal.SIGKILL)
    assert "wireup: " in client.finish(3).err
