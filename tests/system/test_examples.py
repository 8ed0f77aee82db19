"""Each example does what it says, with any number of ranks."""
import pytest
from harness import SOURCE, WIREUP, example

pytestmark = pytest.mark.quick

OUTPUT = {
    "ring": lambda n: [f"the token passed {n} of {n} ranks"],
    "alltoall": lambda n: [f"rank {r} has the right block from {n} of {n} ranks" for r in range(n)],
    "epoll_loop": lambda n: [f"rank {r} got tick {tick} from rank {(r - 1) % n}"
                             for r in range(n) for tick in range(5)],
    "event_builder": lambda n: [f"rank {event % n} built event {event} from {n} fragments"
                                for event in range(12)],
    "exchange": lambda n: [f"rank {r} was greeted by rank {(r - 1) % n}" for r in range(n)],
    "neighbours": lambda n: [f"rank {r} got 4194304 bytes from rank {(r - 1) % n}"
                             for r in range(n)],
    "put_get": lambda n: [f"rank {r} reads {(n - 1) ** 2} in the last entry" for r in range(n)],
}
TESTED_APART = ("elastic", "survivor", "with_mpi", "verbs_", "fabric_", "kv_")
EXAMPLES = sorted(file.stem for file in (SOURCE / "examples").glob("*.c")
                  if not file.stem.startswith(TESTED_APART))


@pytest.mark.parametrize("size, transport", [(1, "shm"), (2, "shm"), (7, "shm"), (7, "tcp")])
@pytest.mark.parametrize("name", EXAMPLES)
def test_example_under_the_launcher(here, name, size, transport):
    job = here.launch(size, example(name), settings={"transports": transport}).finish()
    assert sorted(job.out.splitlines()) == sorted(OUTPUT[name](size))
    assert job.err == ""


@pytest.mark.parametrize("name", EXAMPLES)
def test_example_alone_is_a_job_of_one_rank(here, name):
    assert here.run(example(name)).out.splitlines() == OUTPUT[name](1)


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_the_survivors_go_on(here, transport):
    job = here.run(WIREUP, "run", "-n", 4, "--keep-going", "--transport", transport,
                   example("survivor"), status=137)
    first, lost, last = job.out.splitlines()
    assert (first, last) == ("rank 1 answered 1", "rank 3 answered 9")
    assert lost.startswith("no answer: ") and "rank 2" in lost
