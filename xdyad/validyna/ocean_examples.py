"""Windows of an ocean record, each labelled by its own frames, for probes."""

from collections.abc import Iterator

import numpy as np
import torch

from xdyad.errors import InputError
from xdyad.model.windows import window_facts
from xdyad.nn.interface import Network
from xdyad.ocean.labels import label_sums, labelled_fields, mean_label, seasons
from xdyad.ocean.sea import Field, Sea
from xdyad.ocean.tiles import TILE, cut_tile, sea_corners
from xdyad.validyna.subject import SHARES, Examples

_BATCH = 32


def ocean_examples(
    sea: Sea, field: Field, network: Network, count: int, seed: int
) -> Iterator[Examples]:
    """Dates are cut in three, in order, and no window looks back into the part before its own.

    Windows carry no climatology, which would give the season away.
    """
    rng, corners = np.random.default_rng(seed), sea_corners(sea, TILE)
    edges = np.cumsum(list(SHARES.values()))[:-1] * len(sea.positions)
    for part, positions in zip(SHARES, np.split(sea.positions, edges.astype(int)), strict=True):
        needed = min(network.history, max(network.fewest, len(positions) // 2))
        starts = positions[needed - 1 :]
        if len(starts) < 2:
            raise InputError(
                f"A probe needs about {5 * (needed + 1)} frames, to train, validate and test on "
                f"separate dates; the record has {len(sea.positions)}."
            )
        offered = len(starts) * len(corners)
        wanted = min(offered, max(2, int(SHARES[part] * count)))
        picks = np.sort(rng.choice(offered, wanted, replace=False))
        for some in np.array_split(picks, -(-wanted // _BATCH)):
            at, tile = np.divmod(some, len(corners))
            yield _batch(sea, field, network, starts[at], corners[tile], int(positions[0]), part)


def _batch(
    sea: Sea,
    field: Field,
    network: Network,
    starts: np.ndarray,
    corners: np.ndarray,
    first: int,
    part: int,
) -> Examples:
    frames, labels = [], {other: [np.empty(0, "f4")] for other in labelled_fields(sea)}
    for start in np.unique(starts).tolist():
        here = corners[starts == start]
        rows = slice(int(here[:, 1].min()), int(here[:, 1].max()) + TILE)
        begin = start + 1 - network.history - network.lookback
        band = sea.read(field, begin, start + 1, rows=rows)
        band[:, : max(first - begin, 0)] = np.nan
        frames += [cut_tile(band[task], row - rows.start, col, TILE) for task, row, col in here]
        for other, values in labels.items():
            recent = sea.read(other, max(first, start + 1 - network.history), start + 1, rows=rows)
            values.append(mean_label(label_sums(recent, other, sea.grid, here, TILE, rows.start)))

    facts = window_facts(sea, field, corners, starts)
    targets: dict[str, torch.Tensor] = {}
    for other, values in labels.items():
        column = torch.from_numpy(np.concatenate(values))[:, None]
        targets |= {"vorticity": column.log()} if other.kind == "currents" else {other.kind: column}
    targets["season"] = torch.from_numpy(seasons(sea, starts, facts.latitude)).long()
    window = facts.window(torch.from_numpy(np.stack(frames)), leads=network.block)
    return Examples(window, targets, part)
