"""Work a little ahead of a loop, in other threads, in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_ahead(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    threads: int,
    ahead: int | None = None,
    initializer: Callable[[], object] | None = None,
) -> Iterator[Result]:
    """Like `map`, with the next `ahead` results under way; by default one for each thread."""
    pool = ThreadPoolExecutor(threads, "xdyad", initializer)
    coming: deque[Future[Result]] = deque()
    try:
        for item in items:
            coming.append(pool.submit(function, item))
            if len(coming) > (ahead or threads):
                yield coming.popleft().result()
        while coming:
            yield coming.popleft().result()
    finally:
        # Garbage collection may close this in a thread that the work itself is waiting for.
        pool.shutdown(wait=False, cancel_futures=True)
