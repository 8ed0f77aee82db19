"""What `await request` does."""
import asyncio
import contextlib
from collections.abc import Generator
from typing import Any

from ._core import Request, Status


async def wait(request: Request) -> Status:
    if not request.done():
        loop = asyncio.get_running_loop()
        has_ended = asyncio.Event()

        def tell_loop(_: Request) -> None:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(has_ended.set)

        request.add_done_callback(tell_loop)
        try:
            await has_ended.wait()
        except asyncio.CancelledError:
            request.abort()
            raise
    return request.wait()


def awaiting(request: Request) -> Generator[Any, None, Status]:
    return wait(request).__await__()
