"""Which kind of subject a model is."""

from typing import Any

from xdyad.validyna.learner import Learner
from xdyad.validyna.on_attractors import OnAttractors
from xdyad.validyna.on_ocean import OnOcean
from xdyad.validyna.subject import Subject


def subject_of(model: Any, **options: Any) -> Subject:
    """A `Learner` is tested on attractors; anything else is an ocean model, a path or None."""
    return (OnAttractors if isinstance(model, Learner) else OnOcean)(model, **options)
