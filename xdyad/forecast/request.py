"""Turn the arguments of `forecast` and `hindcast` into a job, or refuse them."""

from __future__ import annotations

from typing import Any

import numpy as np

from xdyad._arguments import check_whole
from xdyad.diagnostics.baselines import BASELINES
from xdyad.diagnostics.climatology import refuse_leak
from xdyad.errors import InputError, ModelError
from xdyad.forecast.job import Job
from xdyad.record.record import Record

MOST_STEPS = 10_000
MOST_MEMBERS = 1_000


def plan(record: Record, starts: np.ndarray, steps: int, model: Any, z: Any, **options: Any) -> Job:
    """A job for these starts. Every bad option is refused here, before a frame is read."""
    check_whole(1, MOST_STEPS, steps=steps)
    check_whole(0, 2**63, seed=options["seed"])
    if (members := options["members"]) is not None:
        check_whole(1, MOST_MEMBERS, members=members)
    refuse_leak(options["climatology"], record, starts)

    if isinstance(model, str) and model in BASELINES:
        if members or z is not None:
            raise InputError(f"The baseline {model!r} has no members and no z; leave model= out.")
        return Job(record, model, steps, **options)
    # Imported here, so that a baseline's forecast needs no torch.
    from xdyad.forecast.encode import read_codes
    from xdyad.models.file import resolve_model

    model = resolve_model(model)
    model.card.check(record)
    if members and not all(model.network_for(field).gives_spread for field in record.fields):
        raise ModelError(
            f"The model {model.card.name!r} gives no spread, so it has no members. Leave "
            "members= out, or use the bundled model or fit(preset='dyad')."
        )
    codes = None if z is None else read_codes(z, record, model, int(starts.min()))
    return Job(record, model, steps, z=codes, **options)
