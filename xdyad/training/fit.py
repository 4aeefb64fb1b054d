"""`fit`: from a record to a trained model."""

import hashlib
import time
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import xarray as xr

from xdyad._arguments import check_whole
from xdyad._files import PathLike, whole_file
from xdyad.diagnostics.labels import OwnLabels
from xdyad.errors import InputError
from xdyad.models.base import Network
from xdyad.models.card import Architecture, Card, Span, Variable
from xdyad.models.device import choose_device
from xdyad.models.file import Model
from xdyad.models.registry import PRESETS
from xdyad.record.record import Record
from xdyad.record.standardize import as_record
from xdyad.training.beginning import choose_parent, first_network, outline
from xdyad.training.course import Course
from xdyad.training.schedule import Duration, Schedule, to_seconds
from xdyad.training.split import first_validation_target

DEFAULT_TIME = "5min"
_TUNING_RATE = 0.1
"""The share of a preset's learning rate that suits weights which are already trained."""


def fit(
    ds: xr.Dataset,
    *,
    max_time: Duration | None = None,
    max_steps: int | None = None,
    seed: int = 0,
    preset: str | None = None,
    options: Mapping[str, Any] | None = None,
    start_from: Model | PathLike | None = "bundled",
    validate_from: Any = None,
    labels: OwnLabels | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    muon: bool | None = None,
    patience: int | None = 6,
    device: str | None = None,
    devices: int = 1,
    checkpoint: PathLike | None = None,
    progress: bool = True,
    **reading: Any,
) -> Model:
    """See `DyadAccessor.fit`."""
    began = time.monotonic()
    choose_device(device)
    record = as_record(ds, **reading)
    preset, parent = choose_parent(record, preset, options, start_from)
    settings = PRESETS[preset]
    steps = settings.steps if steps is None else steps
    batch_size = settings.batch_size if batch_size is None else batch_size
    check_whole(1, steps=steps, devices=devices)
    if max_time is None and max_steps is None:
        max_time = DEFAULT_TIME
    budget = Schedule(
        max_steps,
        None if max_time is None else to_seconds(max_time),
        learning_rate=learning_rate or settings.learning_rate * (_TUNING_RATE if parent else 1),
        weight_decay=settings.weight_decay,
        muon=settings.muon if muon is None else muon,
        average=settings.average,
        patience=patience,
        seed=seed,
        device=device,
        devices=devices,
        progress="training" if progress else None,
    )

    pupils = []
    for fields in [record.fields] if settings.network.universal else [(f,) for f in record.fields]:
        own_options = parent.architecture_for(fields[0]).options if parent else options
        architecture, shape = outline(preset, own_options, fields[0])
        cut = first_validation_target(record, shape.fewest, steps, validate_from)
        course = Course(record, fields, shape, cut, steps, batch_size, labels, seed)
        pupils.append(_Pupil(course, *first_network(architecture, course.training, parent, seed)))

    card = _card(ds, record, preset, pupils, parent)
    folder = _claimed(checkpoint, card, budget, steps, batch_size, cut, parent and parent.id)
    card.training = list(_stages(pupils, budget, folder, spent=time.monotonic() - began))
    return Model(card, [pupil.network for pupil in pupils])


class _Pupil(NamedTuple):
    course: Course
    architecture: Architecture
    network: Network


def _stages(
    pupils: list[_Pupil], budget: Schedule, folder: Path | None, spent: float
) -> Iterator[dict[str, Any]]:
    """Run each network's stages in turn, each on its share of what is left of the budget."""
    stages = [
        (index, stage) for index, pupil in enumerate(pupils) for stage in pupil.network.stages()
    ]
    shares = [stage.share for _, stage in stages]
    steps, seconds, given = budget.max_steps, budget.max_seconds, 0
    for turn, (index, stage) in enumerate(stages):
        share = shares[turn] / sum(shares[turn:])
        schedule = replace(
            budget,
            max_steps=steps and max(round((steps - given) * share), 1),
            max_seconds=seconds and max((seconds - spent) * share, 1e-3),
            checkpoint=folder and folder / f"stage-{turn}.ckpt",
            progress=budget.progress and (stage.name if stages[1:] else budget.progress),
        )
        course, architecture, network = pupils[index]
        history = course.train(network, architecture.labels, stage, schedule)
        spent, given = spent + history.seconds, given + (schedule.max_steps or 0)
        yield {"network": index, "stage": stage.name, **asdict(history)}


def _card(
    ds: xr.Dataset,
    record: Record,
    preset: str,
    pupils: list[_Pupil],
    parent: Model | None,
) -> Card:
    variables = [
        Variable(
            kind=field.kind,
            names=list(field.names),
            units=str(record.data[field.names[0]].attrs.get("units", "")),
            network=index,
            mean=mean.tolist(),
            std=std.tolist(),
        )
        for index, pupil in enumerate(pupils)
        for field, (mean, std) in pupil.course.training.statistics.items()
    ]
    source = str(ds.attrs.get("source") or ds.attrs.get("title") or "an untitled Dataset")
    return Card(
        name=preset,
        architectures=[pupil.architecture for pupil in pupils],
        variables=variables,
        step_days=None if record.clock.calendar is None else record.step_days,
        cell_km=(record.grid.dy_km, record.grid.dy_km) if record.grid.geographic else None,
        # Validation dates chose the weights, so they are no test dates either.
        trained_spans=[
            *(parent.card.trained_spans if parent else []),
            Span.of(record, record.position()),
        ],
        sources=[*(parent.card.sources if parent else []), source],
    )


def _claimed(checkpoint: PathLike | None, card: Card, budget: Schedule, *rest: Any) -> Path | None:
    """The checkpoint folder, once it is known to belong to this very run."""
    if checkpoint is None:
        return None
    folder = Path(checkpoint).expanduser()
    run = card.model_dump_json() + repr((replace(budget, device=None, progress=None), rest))
    fingerprint, mark = hashlib.sha256(run.encode()).hexdigest(), folder / "run.txt"
    if folder.is_file() or (mark.exists() and mark.read_text() != fingerprint):
        raise InputError(
            f"checkpoint={str(folder)!r} belongs to something else: other data, other settings, or "
            "it is a file. Repeat the first call exactly to resume, or name a new folder."
        )
    with whole_file(mark) as scratch:
        scratch.write_text(fingerprint)
    return folder
