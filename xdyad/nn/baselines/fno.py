"""The Fourier neural operator (Li et al., 2021), from its authors' package."""

import torch
from torch import Tensor

from xdyad.errors import MissingDependencyError
from xdyad.nn.paper.standardised import Standardised


class FNO(Standardised):
    """`neuralop.models.FNO`, from stacked frames to the next one.

    Args:
        components: 2 for a current pair, 1 for a scalar.
        labels: Unused.
        width: Hidden channels.
        modes: Fourier modes kept along each axis.
        layers: Fourier layers.
    """

    def __init__(
        self, components: int, labels: int, width: int = 64, modes: int = 32, layers: int = 4
    ) -> None:
        super().__init__(components)
        try:
            from neuralop import models
        except ImportError as error:
            raise MissingDependencyError(
                "preset='fno' needs the neuraloperator package: pip install 'xdyad[fno]'"
            ) from error
        self.operator = models.FNO(
            n_modes=(modes, modes),
            in_channels=self.history * components,
            out_channels=components,
            hidden_channels=width,
            n_layers=layers,
            domain_padding=0.125,  # tiles are not periodic
        )
        # The package adds its constructor's arguments to the state, which must hold only tensors.
        self.register_state_dict_post_hook(_keep_tensors)

    def advance(self, frames: Tensor, z: Tensor) -> Tensor:
        with torch.autocast(z.device.type, enabled=False):  # there is no bfloat16 FFT
            return self.operator(frames.flatten(1, 2))[:, None]


def _keep_tensors(module: FNO, state: dict[str, object], *_: object) -> None:
    for name in [name for name, value in state.items() if not isinstance(value, Tensor)]:
        del state[name]
