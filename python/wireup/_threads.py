"""Keeps Ctrl-C working during the library's calls that have no time limit and cannot be woken."""
import queue
import threading
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")


def interruptibly(call: Callable[[], Result],
                  discard: Callable[[Result], object] = lambda result: None) -> Result:
    """Makes the call in another thread if this is the one that handles signals."""
    if threading.current_thread() is threading.main_thread():
        return in_thread(call, discard, None)
    return call()


def in_thread(call: Callable[[], Result], discard: Callable[[Result], object],
              timeout: float | None) -> Result:
    """If the wait ends first, the call runs on, and its result goes to `discard`."""
    outcomes: queue.SimpleQueue[list[Result] | BaseException] = queue.SimpleQueue()
    is_wanted: queue.SimpleQueue[bool] = queue.SimpleQueue()

    def run() -> None:
        try:
            result = call()
        except BaseException as error:
            outcomes.put(error)
            return
        outcomes.put([result])
        if not is_wanted.get():
            discard(result)

    thread = threading.Thread(target=run, name="wireup call", daemon=True)
    try:
        try:
            thread.start()
        except RuntimeError:  # Python is exiting
            return call()
        outcome = outcomes.get(timeout=timeout)
    except BaseException as reason:
        is_wanted.put(False)
        if isinstance(reason, queue.Empty):
            raise TimeoutError from None
        raise
    is_wanted.put(True)
    thread.join()
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome[0]
