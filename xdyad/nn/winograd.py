"""A 3 x 3 convolution that a CPU runs with a quarter of the multiplications (Lavin and Gray, 2016).

torch's own is already at the processor's limit, so only less arithmetic can be faster.
"""

from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_BLOCK, _PATCH = 4, 6
"""A patch of 6 x 6 inputs gives a block of 4 x 4 outputs."""
_FEWEST_CELLS, _FEWEST_CHANNELS = 256, 64
"""Below these, moving the larger kernels or patches costs what the arithmetic saves."""


def _values_at_points(terms: int) -> Tensor:
    """(point, term): evaluates a polynomial at five points that round well, and at infinity."""
    points = torch.tensor([0, 1, -1, 0.5, -2], dtype=torch.float64)
    return torch.cat([torch.linalg.vander(points, N=terms), torch.eye(terms)[-1:]])


def _along_both_axes(matrix: Tensor) -> Tensor:
    return torch.kron(matrix.contiguous(), matrix.contiguous()).float()


# Convolving is multiplying polynomials, which is one product at each point.
_OF_PATCH = _along_both_axes(_values_at_points(_PATCH).inverse().T)
_OF_KERNEL = _along_both_axes(_values_at_points(3))
_TO_BLOCK = _along_both_axes(_values_at_points(_BLOCK).T)

# Kept outside the layers, so that a model is saved, copied and sent without them.
_transformed: WeakKeyDictionary[nn.Module, tuple[Tensor, Tensor]] = WeakKeyDictionary()


class Conv3x3(nn.Conv2d):
    """`nn.Conv2d` without a bias; the same to rounding, and faster for forecasts on a CPU."""

    def __init__(self, inputs: int, outputs: int, padding: int) -> None:
        super().__init__(inputs, outputs, 3, padding=padding, bias=False)

    def forward(self, hidden: Tensor) -> Tensor:
        rim = int(self.padding[0])
        height, width = (side + 2 * rim - 2 for side in hidden.shape[2:])
        if not (
            torch.is_inference_mode_enabled()
            and (hidden.device, hidden.dtype) == (_OF_PATCH.device, _OF_PATCH.dtype)
            and height % _BLOCK == width % _BLOCK == 0
            and height * width >= _FEWEST_CELLS
            and self.in_channels >= _FEWEST_CHANNELS
        ):
            return super().forward(hidden)
        cells = F.pad(hidden.permute(0, 2, 3, 1), (0, 0, rim, rim, rim, rim))
        patches = cells.unfold(1, _PATCH, _BLOCK).unfold(2, _PATCH, _BLOCK)
        points = _OF_PATCH @ patches.permute(4, 5, 0, 1, 2, 3).reshape(_PATCH**2, -1)
        products = points.view(_PATCH**2, -1, self.in_channels) @ self._kernels()
        blocks = (_TO_BLOCK @ products.flatten(1)).view(_BLOCK, _BLOCK, *patches.shape[:3], -1)
        cells = blocks.permute(2, 3, 0, 4, 1, 5).reshape(len(hidden), height, width, -1)
        return cells.permute(0, 3, 1, 2)

    def _kernels(self) -> Tensor:
        """(point, input, output), made anew whenever the weights have changed."""
        taps = self.weight.permute(0, 2, 3, 1)
        held = _transformed.get(self)
        if held is None or not held[0].equal(taps):
            kernels = _OF_KERNEL @ taps.permute(1, 2, 3, 0).reshape(9, -1)
            held = _transformed[self] = taps.clone(), kernels.view(-1, *self.weight.shape[1::-1])
        return held[1]
