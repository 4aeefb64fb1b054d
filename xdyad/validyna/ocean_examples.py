"""Windows of an ocean record, each labelled by its own frames, for probes."""

from collections.abc import Iterator

import numpy as np
import torch

from xdyad.diagnostics.labels import label_sums, labelled_fields, mean_label, seasons
from xdyad.diagnostics.tiles import TILE, cut_tile, record_corners
from xdyad.errors import InputError
from xdyad.models.base import Network
from xdyad.models.windows import make_window
from xdyad.record.record import Field, Record
from xdyad.validyna.subject import SHARES, Examples

_BATCH = 32


def ocean_examples(
    record: Record, field: Field, network: Network, count: int, seed: int
) -> Iterator[Examples]:
    """Dates are cut in three, in order, and no window looks back into the part before its own.

    Windows carry no climatology, which would give the season away.
    """
    rng, corners = np.random.default_rng(seed), record_corners(record, TILE)
    edges = np.cumsum(list(SHARES.values()))[:-1] * len(record.positions)
    for part, positions in zip(SHARES, np.split(record.positions, edges.astype(int)), strict=True):
        needed = min(network.history, max(network.fewest, len(positions) // 2))
        starts = positions[needed - 1 :]
        if len(starts) < 2:
            raise InputError(
                f"A probe needs about {5 * (needed + 1)} frames, to train, validate and test on "
                f"separate dates; the record has {len(record.positions)}."
            )
        offered = len(starts) * len(corners)
        wanted = min(offered, max(2, int(SHARES[part] * count)))
        picks = np.sort(rng.choice(offered, wanted, replace=False))
        for some in np.array_split(picks, -(-wanted // _BATCH)):
            at, tile = np.divmod(some, len(corners))
            yield _batch(record, field, network, starts[at], corners[tile], int(positions[0]), part)


def _batch(
    record: Record,
    field: Field,
    network: Network,
    starts: np.ndarray,
    corners: np.ndarray,
    first: int,
    part: int,
) -> Examples:
    frames, labels = [], {other: [np.empty(0, "f4")] for other in labelled_fields(record)}
    for start in np.unique(starts).tolist():
        here = corners[starts == start]
        rows = slice(int(here[:, 1].min()), int(here[:, 1].max()) + TILE)
        begin = start + 1 - network.history - network.lookback
        band = record.read(field, begin, start + 1, rows=rows)
        band[:, : max(first - begin, 0)] = np.nan
        frames += [cut_tile(band[task], row - rows.start, col, TILE) for task, row, col in here]
        for other, values in labels.items():
            recent = record.read(
                other, max(first, start + 1 - network.history), start + 1, rows=rows
            )
            values.append(
                mean_label(label_sums(recent, other, record.grid, here, TILE, rows.start))
            )

    window = make_window(
        record, field, torch.from_numpy(np.stack(frames)), corners, starts, leads=network.block
    )
    targets: dict[str, torch.Tensor] = {}
    for other, values in labels.items():
        column = torch.from_numpy(np.concatenate(values))[:, None]
        targets |= {"vorticity": column.log()} if other.kind == "currents" else {other.kind: column}
    targets["season"] = torch.from_numpy(seasons(record, starts, window.latitude.numpy())).long()
    return Examples(window, targets, part)
