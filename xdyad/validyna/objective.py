"""What a sequence network minimises."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from xdyad.validyna.learner import Learner
from xdyad.validyna.networks import jitter
from xdyad.validyna.windows import Cut


class Objective:
    """The weighted sum of the tasks' losses, and the scores behind it."""

    def __init__(
        self, learner: Learner, weights: dict[str, float], watched: list[str], sample: Cut
    ) -> None:
        self.learner, self.weights, self.watched = learner, weights, watched
        still = sample.mean(((sample.future - sample.past[:, -1:]) / sample.unit).square())
        self.persistence = float(still.mean()) or 1.0

    def loss(self, cut: Cut, noise: float) -> Tensor:
        seen = jitter(cut.past, 2 * noise * cut.unit.nan_to_num(posinf=0))
        outputs = self.learner.read(cut._replace(past=seen), self.watched)
        return self._total(outputs, cut, self.weights | dict.fromkeys(self.watched, 1.0))

    def scores(self, cut: Cut) -> dict[str, float]:
        outputs = self.learner.read(cut)
        scores = {"loss": self._total(outputs, cut, self.weights)}
        if "classify" in outputs:
            scores["cross_entropy"] = F.cross_entropy(outputs["classify"], cut.system)
            scores["accuracy"] = (outputs["classify"].argmax(1) == cut.system).float().mean()
        if "forecast" in outputs:
            scores["mse"] = cut.mean(outputs["forecast"].squared_error(cut.future, cut.unit))
        if "reconstruct" in outputs:
            error = outputs["reconstruct"].squared_error(cut.past, cut.unit)
            scores["reconstruction_mse"] = cut.mean(error)
        return {name: float(value.mean()) for name, value in scores.items()}

    def _total(self, outputs: dict[str, Any], cut: Cut, weights: dict[str, float]) -> Tensor:
        terms = [weight * self._term(task, outputs[task], cut) for task, weight in weights.items()]
        return torch.stack(terms).sum()

    def _term(self, task: str, output: Any, cut: Cut) -> Tensor:
        if task == "classify":
            return F.cross_entropy(output, cut.system)
        truth = cut.future if task == "forecast" else cut.past
        if self.learner.loss == "likelihood":
            return cut.mean(output.negative_log_likelihood(truth, cut.unit)).mean()
        return cut.mean(output.squared_error(truth, cut.unit)).mean() / self.persistence
