"""How work is shared among threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from threading import current_thread, main_thread
from typing import TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_on(
    pool: Executor, function: Callable[[Item], Result], items: Iterable[Item], ahead: int
) -> Iterator[Result]:
    """Like `map`, with the next `ahead` results under way."""
    coming: deque[Future[Result]] = deque()
    try:
        for item in items:
            coming.append(pool.submit(function, item))
            if len(coming) > ahead:
                yield coming.popleft().result()
        while coming:
            yield coming.popleft().result()
    finally:
        for future in coming:
            future.cancel()


def map_ahead(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    threads: int,
    ahead: int | None = None,
) -> Iterator[Result]:
    """`map_on` threads of its own; by default one result ahead for each."""
    pool = ThreadPoolExecutor(threads, "xdyad")
    try:
        yield from map_on(pool, function, items, ahead or threads)
    finally:
        # Garbage collection may close this in a thread that the work itself is waiting for.
        pool.shutdown(wait=False)


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold NumPy's BLAS to one thread. Only the main thread does, so that no two limits overlap.

    Our matrices are small and the cores already busy. After each product, BLAS's own threads
    would spin on those cores, and slow a forecast or its scores by a third.
    """
    with ExitStack() as limits:
        if current_thread() is main_thread():
            # A BLAS on OpenMP shares its threads with torch, and must keep them.
            blas = ThreadpoolController().select(threading_layer="pthreads")
            limits.enter_context(blas.limit(limits=1))
        yield
