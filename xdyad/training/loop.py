"""The one training loop, on Lightning, for any module and any kind of batch."""

import logging
import math
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch import Tensor, nn
from tqdm.auto import tqdm

from xdyad._files import whole_file
from xdyad.models.device import choose_device, trains_faster_in_bfloat16
from xdyad.training.optimizer import Muon
from xdyad.training.schedule import Schedule

_SECONDS_BETWEEN_CHECKPOINTS = 20.0


class StreamStart(NamedTuple):
    """Where a stream of batches must begin, and for which of several processes."""

    step: int
    rank: int
    world: int


@dataclass
class History:
    """What a run did. `checks` holds step, seconds, train_loss and the scores of each check."""

    steps: int = 0
    seconds: float = 0.0
    best_step: int = 0
    best_loss: float = math.inf
    checks: list[dict[str, float]] = field(default_factory=list)
    finished: bool = False


Loss = Callable[[Any], Tensor]
Stream = Callable[[StreamStart], Iterable[Any]]
Validate = Callable[[], dict[str, float]]


def train(
    module: nn.Module, loss: Loss, batches: Stream, validate: Validate | None, schedule: Schedule
) -> History:
    """Train the weights of `module` that require gradients, and leave it with its best ones.

    Args:
        module: Trained in place, and left on the CPU in evaluation mode. Parts whose weights are
            all frozen stay in evaluation mode throughout.
        loss: The scalar loss of one batch, which is already on the module's device.
        batches: An endless stream of batches from a given step on.
        validate: Scores of the module as it stands; the lowest "loss" is kept. It also sees the
            starting weights, so training never ends worse than it began. Called without gradients,
            in evaluation mode. With None, the last weights are kept.
        schedule: The budget and the settings.
    """
    device = choose_device(schedule.device)
    run = _Run(module, loss, batches, validate, schedule)
    mixed = schedule.mixed_precision and trains_faster_in_bfloat16(device)
    resumed = schedule.checkpoint if schedule.checkpoint and schedule.checkpoint.exists() else None
    with _quiet_lightning(), torch.random.fork_rng([device] if device.type == "cuda" else []):
        Trainer(
            accelerator=device.type,
            devices=[device.index] if device.index else schedule.devices,
            strategy="ddp_find_unused_parameters_true" if schedule.devices > 1 else "auto",
            precision="bf16-mixed" if mixed else "32-true",
            max_epochs=-1,
            barebones=True,
            # One device needs no cluster, and looking for one starts MPI or trips over SLURM.
            plugins=[LightningEnvironment()] if schedule.devices == 1 else None,
        ).fit(run, ckpt_path=resumed, weights_only=True)
    if run.best:
        module.load_state_dict(run.best)
    module.cpu().eval()
    return run.history


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    loggers = [logging.getLogger(f"lightning.{part}") for part in ("pytorch", "fabric")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="lightning")
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        try:
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)


class _Run(LightningModule):
    """Steps, checks and checkpoints. The first process makes every decision for all."""

    def __init__(
        self,
        module: nn.Module,
        loss: Loss,
        batches: Stream,
        validate: Validate | None,
        schedule: Schedule,
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.module, self.schedule = module, schedule
        self.loss, self.batches, self.validate = loss, batches, validate
        self.weights: list[Any] = [weight for weight in module.parameters() if weight.requires_grad]
        self.history = History()
        self.best: dict[str, Tensor] = {}
        self.averages: list[Tensor] = []
        self.losses: list[Tensor] = []
        self.began = self.saved = time.monotonic()
        self.check_seconds = 0.0

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return (Muon if self.schedule.muon else torch.optim.AdamW)(
            self.weights,
            lr=self.schedule.learning_rate,
            betas=(0.9, 0.98),
            weight_decay=self.schedule.weight_decay,
            fused=not any(weight.is_complex() for weight in self.weights),
        )

    def train_dataloader(self) -> Iterator[Any]:
        yield from self.batches(
            StreamStart(self.history.steps, self.global_rank, self.trainer.world_size)
        )

    def on_train_start(self) -> None:
        if self.schedule.average:
            self.averages = [
                w.detach().to(self.device).clone() for w in self.averages or self.weights
            ]
        self.bar = tqdm(
            desc=self.schedule.progress,
            total=1.0,
            disable=self.schedule.progress is None or self.global_rank > 0,
            bar_format="{desc} {percentage:3.0f}%|{bar}| {elapsed}{postfix}",
            mininterval=1.0,
        )
        if not self.history.checks:
            self._check()
        self._set_training_mode()

    def training_step(self, batch: Any) -> None:
        if self.history.finished:
            return
        history, optimizer = self.history, self.trainer.optimizers[0]
        # Seeding each step makes a resumed run equal to an unbroken one.
        torch.manual_seed(hash((self.schedule.seed, history.steps, self.global_rank)))
        optimizer.param_groups[0]["lr"] = self.schedule.rate(history.steps, history.seconds)
        loss = self.loss(batch)
        self.losses.append(loss.detach())
        with torch.autocast(self.device.type, enabled=False):
            self.manual_backward(loss)
            self._clip_gradients()
            optimizer.step()
            optimizer.zero_grad()

    def on_train_batch_end(self, *_: Any) -> None:
        history, schedule = self.history, self.schedule
        if not history.finished:
            history.steps += 1
            self._update_averages()
            now, before = time.monotonic(), history.seconds
            history.seconds, due = self.trainer.strategy.broadcast(
                (now - self.began, now - self.saved > _SECONDS_BETWEEN_CHECKPOINTS)
            )
            step_seconds = history.seconds - before if history.steps > 1 else 0.0
            late = history.seconds + step_seconds + self.check_seconds
            history.finished = history.steps == schedule.max_steps or late >= (
                schedule.max_seconds or math.inf
            )
            last = history.checks[-1]
            reached, passed = (
                int(schedule.checks * schedule.fraction(int(step), seconds))
                for step, seconds in (
                    (history.steps, history.seconds),
                    (last["step"], last["seconds"]),
                )
            )
            regular = history.steps % schedule.check_every == 0
            if checking := history.finished or regular or reached > passed:
                self._check()
            if due or checking:
                self._save()
            self.bar.update(schedule.fraction(history.steps, history.seconds) - self.bar.n)
        self.trainer.should_stop = history.finished

    def on_train_end(self) -> None:
        self.bar.close()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["run"] = (asdict(self.history), self.best, self.averages)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        history, self.best, self.averages = checkpoint["run"]
        self.history = History(**history)
        self.began -= self.history.seconds

    def _set_training_mode(self) -> None:
        for part in self.module.modules():  # parents come before their children
            trainable = [weight.requires_grad for weight in part.parameters()]
            if trainable:
                part.train(any(trainable))

    def _clip_gradients(self) -> None:
        """Clip to norm 1; a batch with a gradient that is not finite contributes nothing."""
        nn.utils.clip_grad_norm_(self.weights, 1.0)
        for weight in self.weights:  # not a branch on the norm, which would make a GPU wait
            if weight.grad is not None:
                weight.grad.nan_to_num_(0.0, 0.0, 0.0)

    @torch.no_grad()
    def _update_averages(self) -> None:
        if self.averages:
            weight = max(1 - self.schedule.average, 4 / (self.history.steps + 3))
            torch._foreach_lerp_(self.averages, self.weights, weight)

    def _swap_averages(self) -> None:
        for index, average in enumerate(self.averages):
            self.weights[index].data, self.averages[index] = average, self.weights[index].data

    @torch.no_grad()
    def _check(self) -> None:
        history, began = self.history, time.monotonic()
        self._swap_averages()
        self.module.eval()
        scores = {name: float(v) for name, v in self.validate().items()} if self.validate else {}
        scores, self.check_seconds = self.trainer.strategy.broadcast(
            (scores, time.monotonic() - began)
        )
        if not scores or scores["loss"] < history.best_loss:
            history.best_step, history.best_loss = history.steps, scores.get("loss", math.inf)
            self.best = {
                name: value.clone()
                for name, value in self.module.state_dict().items()
                if isinstance(value, Tensor)
            }
        self._swap_averages()
        self._set_training_mode()

        train_loss = torch.stack(self.losses).mean().item() if self.losses else math.nan
        self.losses.clear()
        history.seconds += self.check_seconds
        history.checks.append(
            {"step": history.steps, "seconds": history.seconds, "train_loss": train_loss, **scores}
        )
        stale = sum(check["step"] > history.best_step for check in history.checks)
        history.finished |= stale >= (self.schedule.patience or math.inf)
        self.bar.set_postfix({"step": history.steps, **scores}, refresh=False)

    def _save(self) -> None:
        self.saved = time.monotonic()
        if self.schedule.checkpoint is None:
            return
        if self.global_rank > 0:  # every process must call, and only the first one writes
            return self.trainer.save_checkpoint(self.schedule.checkpoint, weights_only=False)
        with whole_file(self.schedule.checkpoint) as scratch:
            self.trainer.save_checkpoint(scratch, weights_only=False)
