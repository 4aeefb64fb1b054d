"""Take one network through its stages, on the training dates, judged on the validation dates."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import count, islice

import torch

from xdyad.diagnostics.climatology import RunningClimatology
from xdyad.diagnostics.labels import OwnLabels
from xdyad.errors import InputError
from xdyad.models.base import Batch, Network, Stage, Window, predict
from xdyad.models.card import Labels
from xdyad.models.device import choose_device
from xdyad.models.losses import errors
from xdyad.record.record import Field, Record
from xdyad.training.batches import Batches
from xdyad.training.loop import History, StreamStart, train
from xdyad.training.schedule import Schedule

_CHECKS = 8
_VALIDATION_WINDOWS = (8, 192)
# A guess, for a budget in seconds: windows that the default network trains on in a second.
_WINDOWS_A_SECOND = {False: 12, True: 300}


@dataclass
class Course:
    """The windows of some fields, split at position `cut`, as a kind of network needs them."""

    record: Record
    fields: tuple[Field, ...]
    outline: Network
    cut: int
    steps: int
    batch_size: int
    labels: OwnLabels | None
    seed: int

    @cached_property
    def _normals(self) -> dict[Field, RunningClimatology]:
        return {
            field: RunningClimatology(self.record, field)
            for field in self.fields
            if self.outline.universal
        }

    @cached_property
    def training(self) -> Batches:
        """Its statistics and labels, like its targets, come from before the cut."""
        return self._batches("learn from", (0, self.cut), self.seed)

    def train(self, network: Network, labels: Labels, stage: Stage, schedule: Schedule) -> History:
        """Run one stage. Weights that arrive frozen stay frozen."""
        frozen = [
            w
            for name, w in network.named_parameters()
            if w.requires_grad and not stage.trains(name)
        ]
        if len(frozen) == sum(weight.requires_grad for weight in network.parameters()):
            return History(finished=True)
        steps = min(stage.steps or self.steps, self.steps)
        held = [_standardised(batch, labels) for batch in self._validation(schedule)]

        def stream(place: StreamStart) -> Iterator[Batch]:
            batches = self.training.sharded(place.rank, place.world)
            first, skip = divmod(place.step, len(batches))
            for epoch in count(first):
                for batch in batches.epoch(epoch, skip if epoch == first else 0):
                    yield _standardised(batch, labels)._replace(targets=batch.targets[:, :steps])

        for weight in frozen:
            weight.requires_grad_(False)
        schedule = replace(schedule, checks=_CHECKS, check_every=max(4 * len(self.training), 200))
        history = train(
            network,
            stage.loss,
            stream,
            partial(_scores, network, stage, held),
            schedule,
        )
        for weight in frozen:
            weight.requires_grad_(True)
        return history

    def _validation(self, schedule: Schedule) -> list[Batch]:
        """A fixed sample of validation windows, few enough to cost a tenth of the training."""
        on_gpu = choose_device(schedule.device).type == "cuda"
        windows = (schedule.max_steps or 0) * self.batch_size
        windows = windows or int((schedule.max_seconds or 0) * _WINDOWS_A_SECOND[on_gpu])
        least, most = _VALIDATION_WINDOWS
        wanted = min(max(windows // (10 * _CHECKS), least), most)
        every = self._every_validation
        stride = math.ceil(every.windows / wanted)
        if stride == 1:
            return list(every.epoch(0))
        sample = every.strided(stride)
        # With more tiles than windows wanted, even the first of each tile is too many.
        most_batches = math.ceil(2 * wanted / self.batch_size) * len(self.fields)
        return list(islice(sample.epoch(0), most_batches))

    @cached_property
    def _every_validation(self) -> Batches:
        return self._batches("validate on", (self.cut, self.record.position() + 1), seed=0)

    def _batches(self, purpose: str, span: tuple[int, int], seed: int) -> Batches:
        network, steps = self.outline, self.steps
        batches = Batches(
            self.record,
            self.fields,
            history=network.history,
            steps=steps,
            batch_size=self.batch_size,
            lookback=network.lookback,
            fewest=network.fewest,
            span=span,
            climatology=self._normals,
            leads=network.leads(steps),
            labels=self.labels,
            seed=seed,
        )
        if not batches.windows:
            raise InputError(
                f"Too few frames to {purpose}: no {network.fewest} + {steps} frames in a row end "
                "in that part of the record. Give a longer record, a smaller steps=, or another "
                "validate_from=."
            )
        return batches


def _standardised(batch: Batch, labels: Labels) -> Batch:
    mean, std = (batch.labels.new_tensor(part) for part in (labels.mean, labels.std))
    return batch._replace(labels=(batch.labels - mean) / std)


def _scores(network: Network, stage: Stage, held: list[Batch]) -> dict[str, float]:
    """The stage's own loss, or RMSE over that of persistence, averaged over the kinds of field."""
    device = network.mean.device
    batches = (
        Batch(Window(*(part.to(device) for part in window)), *(part.to(device) for part in rest))
        for window, *rest in held
    )
    if not stage.forecasts:
        return {"loss": sum(stage.loss(batch).item() for batch in batches) / len(held)}
    sums: dict[int, torch.Tensor] = defaultdict(lambda: torch.zeros(2, dtype=torch.float64))
    for batch in batches:
        forecasts = (
            predict(network, batch.window, batch.targets.shape[1]),
            batch.window.frames[:, -1:],
        )
        squares = [errors(forecast, batch)[0].square().sum() for forecast in forecasts]
        sums[int(batch.window.kind[0])] += torch.stack(squares).cpu()
    ratios = [(own / (persistence + 1e-30)).sqrt().item() for own, persistence in sums.values()]
    return {"loss": sum(ratios) / len(ratios)}
