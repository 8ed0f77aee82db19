"""Runs the callbacks of requests. A job has a thread for that while any is due, and for a while."""
import atexit
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterable

from ._core import Job, Request
from ._errors import Closed

Callback = Callable[[Request], object]
IDLE_SECONDS = 1.0  # after which a thread without requests ends

collectors: dict[Job, "Collector"] = {}
lock = threading.RLock()  # for that, and for each collector's `waiting`


def add_done_callback(job: Job, request: Request, callback: Callback) -> None:
    is_running = request._report_later()
    with lock:
        # If it ends after this look, the collector cannot see it until the lock is free.
        if is_running and request._report_later():
            if job not in collectors:
                collectors[job] = Collector(job)
            collectors[job].waiting.setdefault(request, []).append(callback)
            collectors[job].has_work.notify()
            return
    callback(request)


class Collector:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.waiting: dict[Request, list[Callback]] = {}
        self.has_work = threading.Condition(lock)
        self.is_stopped = False
        self.thread = threading.Thread(target=self.run, name="wireup callbacks", daemon=True)
        self.thread.start()

    def run(self) -> None:
        while self.wait_for_work():
            try:
                self.call_back(self.job._ended())
            except Closed:
                self.call_back(list(self.waiting))

    def wait_for_work(self) -> bool:
        with lock:
            self.has_work.wait_for(lambda: self.waiting or self.is_stopped, IDLE_SECONDS)
            if self.waiting and not self.is_stopped:
                return True
            del collectors[self.job]
            return False

    def call_back(self, requests: Iterable[Request]) -> None:
        for request in requests:
            with lock:
                callbacks = self.waiting.pop(request, [])
            for callback in callbacks:
                try:
                    callback(request)
                except Exception:
                    print(f"Exception in {callback!r}:", traceback.format_exc(), file=sys.stderr)


@atexit.register
def stop_all() -> None:
    """Python would end a daemon thread wherever it is, which aborts a callback written in C++."""
    with lock:
        stopped = list(collectors.values())
        for collector in stopped:
            collector.is_stopped = True
            collector.has_work.notify()
    for collector in stopped:
        collector.thread.join(IDLE_SECONDS)


def forget_in_child() -> None:
    global lock
    lock = threading.RLock()
    collectors.clear()


os.register_at_fork(after_in_child=forget_in_child)
