"""Runs tests of PyTorch's own suite, torch.testing._internal.distributed.distributed_test.

usage: torch_suite.py run BACKEND TEST...   prints each test's outcome
       torch_suite.py list                  prints torch_suite.txt, by running all tests on Gloo

The suite would start three new interpreters for each test. Here they are forks of this one.
"""
import gc
import importlib.util
import multiprocessing
import os
import sys
import tempfile
import unittest
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

os.environ.update(WORLD_SIZE="3", OMP_NUM_THREADS="1", INIT_METHOD="file://")
sys.path.append(str(Path(__file__).parent / "stand_ins"))

import torch  # noqa: E402
import torch._dynamo  # noqa: E402, F401: or else many ranks would each take seconds to import it

FORK = multiprocessing.get_context("fork")
TESTS_AT_ONCE = 4  # they mostly sleep


def load(skips_for, runs_on):
    """Decorators decide at the import which tests to skip, by the name of the backend."""
    os.environ["BACKEND"] = skips_for
    spec = importlib.util.find_spec("torch.testing._internal.distributed.distributed_test")
    suite = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(suite)
    suite.BACKEND = os.environ["BACKEND"] = runs_on

    class Tests(suite.TestDistBackend, suite.DistributedTest._DistTestBase):
        def setUp(self):
            super().setUp()
            suite.INIT_METHOD = os.environ["INIT_METHOD"]
            if "accumulate_gradients" in self.id():  # these make no model for any other name
                suite.BACKEND = "gloo"
            self._start_processes(FORK.Process)
            suite.BACKEND = runs_on

    return Tests


def outcome_of(name):
    result = unittest.TestResult()
    with tempfile.TemporaryDirectory() as tempfile.tempdir:
        unittest.TestSuite([Tests(name)]).run(result)
    tempfile.tempdir = None
    for _, words in result.errors + result.failures:
        print(f"{name} failed:\n{words}", file=sys.stderr, flush=True)
    return "skipped" if result.skipped else "passed" if result.wasSuccessful() else "failed"


def run(backend, names=None):
    global Tests
    Tests = load("gloo", backend)
    names = names or unittest.TestLoader().getTestCaseNames(Tests)
    # Some need the others to arrive within a second or two, so they go after the busy ones.
    names = sorted(names, key=lambda name: "timeout" in name or "monitored" in name)
    if backend == "wireup":
        import wireup.torch
        wireup.torch.replace_gloo()  # so that no test passes on the real one
    gc.freeze()  # so that the forks do not copy the heap
    with ProcessPoolExecutor(TESTS_AT_ONCE, FORK) as pool:
        return dict(zip(names, pool.map(outcome_of, names)))


def print_list():
    outcomes = run("gloo")
    passed = [name for name, outcome in outcomes.items() if outcome == "passed"]
    by_name = load("wireup", "wireup")
    print(f"# With torch {torch.__version__} and 3 ranks, Gloo passes these {len(passed)} of "
          f"{len(outcomes)} tests. From: torch_suite.py list\n"
          "# by-name: the suite would skip it for wireup, only because of that name.")
    for name in passed:
        print(name, *["by-name"] * hasattr(getattr(by_name, name), "__unittest_skip__"))


if __name__ == "__main__":
    if sys.argv[1] == "list":
        print_list()
    else:
        for name, outcome in run(sys.argv[2], sys.argv[3:]).items():
            print("outcome:", name, outcome)
