"""Where networks run, on how many threads, and in what precision."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch

from xdyad.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")


def choose_device(device: str | torch.device | None = None) -> torch.device:
    """The named device; by default a CUDA GPU if there is one, else the CPU."""
    if device in (None, "auto"):
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=device).device
    except (AssertionError, RuntimeError) as error:
        raise InputError(f"device={device!r} is not available here; pass device='cpu'.") from error


def trains_faster_in_bfloat16(device: torch.device) -> bool:
    """Whether the hardware has bfloat16 units; emulating them is far slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def side_by_side(
    infer: Callable[[Item], Result], items: Sequence[Item], device: torch.device
) -> Iterator[Result]:
    """`infer` of each item in order, without gradients.

    On a CPU each of torch's threads takes whole items, since a tile's convolutions are too small
    to share out well. Only a few results wait at a time.
    """
    infer, threads = torch.inference_mode()(infer), torch.get_num_threads()
    if device.type != "cpu" or min(threads, len(items)) < 2:
        yield from map(infer, items)
        return
    waiting: deque[Future[Result]] = deque()
    each = max(threads // len(items), 1)
    try:
        with ThreadPoolExecutor(
            threads, initializer=torch.set_num_threads, initargs=(each,)
        ) as pool:
            for item in items:
                waiting.append(pool.submit(infer, item))
                if len(waiting) > 2 * threads:
                    yield waiting.popleft().result()
            yield from (future.result() for future in waiting)
    finally:
        torch.set_num_threads(threads)  # the pool also changed the default for new threads
