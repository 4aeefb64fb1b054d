"""The endless stream of batches that the bundled weights learn from."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count

import torch

from recipes.protocol import SERIES
from recipes.weights.examples import Examples, as_batch
from recipes.weights.real import RealSea
from recipes.weights.simulated import SimulatedSeas
from xdyad.nn.interface import Batch
from xdyad.simulate.draws import Draws
from xdyad.training.loop import Place

# Parts of a batch. A batch holds scalars or current pairs, since their shapes differ.
SCALARS = {
    "temperature": 10,
    "sea_level": 8,
    "salinity": 2,
    "tasman": 2,
    "azores": 2,
    "tasman transplanted": 2,
    "azores transplanted": 4,
    "med": 2,
}
PAIRS = {"currents": 27, "agulhas": 4, "med currents": 1}
_PAIRS_EVERY = 3
_BATCHES_AT_ONCE = 4


class Mixture:
    """Simulated and real examples, made on the device as they are needed."""

    def __init__(self, seas: int, seed: int, device: torch.device) -> None:
        self.seed, self.device = seed, device
        simulated = SimulatedSeas(seas, seed, device)
        self.sources: dict[str, Callable[[Draws], Examples]] = {
            kind: partial(simulated.examples, kind=kind)
            for kind in ("temperature", "sea_level", "salinity", "currents")
        }
        for series in SERIES.values():
            if series.learn_to:
                name, sea = series.name.split("_")[0], RealSea(series, device)
                self.sources[name] = sea.examples
                coasts = simulated.sea[simulated.usable]
                if sea.kind == "temperature":
                    self.sources[f"{name} transplanted"] = partial(sea.transplanted, coasts=coasts)
        self.sources["med currents"] = RealSea(SERIES["med_ssh"], device, geostrophic=True).examples

    def batches(self, place: Place, size: int) -> Iterator[Batch]:
        """Batches of about `size` from `place.step` on; a step always gets the same one."""
        cycle = _PAIRS_EVERY * _BATCHES_AT_ONCE
        for turn in count(place.step // cycle):
            # Several batches are made at once, since small kernels leave a GPU idle.
            groups = [
                self._group(SCALARS if index else PAIRS, size, (turn, index, place.rank))
                for index in range(_PAIRS_EVERY)
            ]
            made = [batch for batches in zip(*groups, strict=True) for batch in batches]
            yield from made[max(place.step - turn * cycle, 0) :]
            del groups, made

    def _group(self, shares: dict[str, int], size: int, key: tuple[int, ...]) -> list[Batch]:
        def draws(examples: int, index: int) -> Draws:
            return Draws(examples * _BATCHES_AT_ONCE, hash((self.seed, *key, index)), self.device)

        counts = [max(size * share // sum(shares.values()), 1) for share in shares.values()]
        parts = [
            self.sources[name](draws(examples, index))
            for index, (name, examples) in enumerate(zip(shares, counts, strict=True))
        ]
        window, *rest = as_batch(parts, draws(sum(counts), -1))
        return [
            Batch(
                window._make(part[first::_BATCHES_AT_ONCE] for part in window),
                *(part[first::_BATCHES_AT_ONCE] for part in rest),
            )
            for first in range(_BATCHES_AT_ONCE)
        ]
