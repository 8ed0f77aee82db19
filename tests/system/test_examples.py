"""Each example does what it says, with any number of ranks."""
import pytest
from harness import SOURCE, example

pytestmark = pytest.mark.quick

OUTPUT = {
    "ring": lambda n: [f"the token passed {n} of {n} ranks"],
    "alltoall": lambda n: [f"rank {r} has the right block from {n} of {n} ranks" for r in range(n)],
    "epoll_loop": lambda n: [f"rank {r} got tick {tick} from rank {(r - 1) % n}"
                             for r in range(n) for tick in range(5)],
    "exchange": lambda n: [f"rank {r} was greeted by rank {(r - 1) % n}" for r in range(n)],
}
EXAMPLES = sorted(file.stem for file in (SOURCE / "examples").glob("*.c")
                  if not file.stem.startswith(("with_mpi", "verbs_", "fabric_")))  # they need more


@pytest.mark.parametrize("size, transport", [(1, "shm"), (2, "shm"), (7, "shm"), (7, "tcp")])
@pytest.mark.parametrize("name", EXAMPLES)
def test_example_under_the_launcher(here, name, size, transport):
    job = here.launch(size, example(name), settings={"transports": transport}).finish()
    assert sorted(job.out.splitlines()) == sorted(OUTPUT[name](size))
    assert job.err == ""


@pytest.mark.parametrize("name", EXAMPLES)
def test_example_alone_is_a_job_of_one_rank(here, name):
    assert here.run(example(name)).out.splitlines() == OUTPUT[name](1)
