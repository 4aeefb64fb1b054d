"""Networks with their card, and the safetensors file that holds both."""

import hashlib
import json
import os
import reprlib
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path

import torch
from pydantic import ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import nn

from xdyad._files import PathLike, refuse_later_format, whole_file
from xdyad.diagnostics.baselines import BASELINES
from xdyad.errors import ModelError
from xdyad.models.base import Network
from xdyad.models.card import FORMAT_VERSION, Architecture, Card
from xdyad.models.registry import PRESETS
from xdyad.record.record import Field

BUNDLED = Path(__file__).with_name("bundled.safetensors")
_CARD_KEY = "xdyad"


class Model:
    """A trained model, from `fit` or `load_model`.

    Attributes:
        card: Its architecture, variables, units, time step, cell size, statistics, training dates
            and sources.
        networks: One network for all fields, or one for each where the preset needs that.
    """

    def __init__(self, card: Card, networks: list[Network]) -> None:
        self.card = card
        self.networks = nn.ModuleList(networks).eval()

    def __repr__(self) -> str:
        weights = sum(weight.numel() for weight in self.networks.parameters())
        fields = ", ".join(variable.kind for variable in self.card.variables)
        return f"<xdyad.Model {self.id}: {weights:,} weights for {fields}>"

    @cached_property
    def id(self) -> str:
        """The model's name and a hash of its weights, as forecasts record it."""
        digest = hashlib.sha256()
        for tensor in self._tensors().values():
            digest.update(tensor.numpy().tobytes())
        return f"{self.card.name}-{digest.hexdigest()[:12]}"

    @property
    def is_bundled(self) -> bool:
        """Whether this is the very object that `model=None` stands for."""
        return self.card.name == "bundled" and self is bundled_model()

    def network_for(self, field: Field) -> Network:
        """The network that serves this field."""
        network = self.networks[self._index(field)]
        assert isinstance(network, Network)
        return network

    def architecture_for(self, field: Field) -> Architecture:
        """That network's preset, options and labels."""
        return self.card.architectures[self._index(field)]

    def save(self, path: PathLike, half: bool = False) -> None:
        """Write one safetensors file; `half` rounds the weights to 16 bits to halve its size."""
        tensors = {
            name: tensor.half() if half and tensor.is_floating_point() else tensor
            for name, tensor in self._tensors().items()
        }
        with whole_file(path) as scratch:
            save_file(tensors, scratch, {_CARD_KEY: self.card.model_dump_json()})
            scratch.chmod(0o644)

    def _index(self, field: Field) -> int:
        if (variable := self.card.variable_for(field)) is None:
            raise ModelError(f"The model {self.card.name!r} does not serve {list(field.names)}.")
        return variable.network

    def _tensors(self) -> dict[str, torch.Tensor]:
        return {
            name: tensor.cpu().contiguous()
            for name, tensor in self.networks.state_dict().items()
            if isinstance(tensor, torch.Tensor)
        }


def build_network(architecture: Architecture) -> Network:
    """An untrained network, laid out for fast convolutions."""
    make: Callable[..., Network] = PRESETS[architecture.preset].network
    network = make(
        components=architecture.components,
        labels=len(architecture.labels.names),
        **architecture.options,
    )
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            layer.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    return network


def load_model(path: PathLike | None = None) -> Model:
    """Open a file that `Model.save` wrote, or with no path the bundled model.

    Nothing is unpickled, so a file from a stranger runs no code.
    """
    path = BUNDLED if path is None else Path(path).expanduser()
    if not path.is_file():
        raise ModelError(f"There is no model file at {path}. Write one with model.save(path).")
    try:
        with safe_open(path, "pt") as file:
            card = _read_card(path, (file.metadata() or {})[_CARD_KEY])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        with torch.random.fork_rng([]):
            model = Model(card, [build_network(each) for each in card.architectures])
        model.networks.load_state_dict(tensors)
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise ValueError("some weights are not finite")
    except (
        SafetensorError,
        ValidationError,
        KeyError,
        TypeError,
        ValueError,
        RuntimeError,
    ) as error:
        raise ModelError(
            f"{path} is damaged, or is no xdyad model ({str(error).splitlines()[0]}). Copy it "
            "again, or write a new one with model.save(path)."
        ) from error
    return model


@cache
def bundled_model() -> Model:
    """The bundled model, loaded once and shared; `load_model()` gives a copy of one's own."""
    return load_model()


def resolve_model(model: Model | PathLike | None) -> Model:
    """A model as it is, the one at a path, or the bundled one."""
    if model is None or (isinstance(model, str) and model == "bundled"):
        return bundled_model()
    if isinstance(model, Model):
        return model
    if not isinstance(model, str | os.PathLike) or not Path(model).expanduser().exists():
        raise ModelError(
            f"model={reprlib.repr(model)} is neither a model from fit(), nor a file, nor one "
            f"of the baselines {list(BASELINES)}."
        )
    return load_model(model)


def _read_card(path: Path, text: str) -> Card:
    version = json.loads(text)["format_version"]
    refuse_later_format(f"The model {path}", version, FORMAT_VERSION, ModelError)
    return Card.model_validate_json(text)
