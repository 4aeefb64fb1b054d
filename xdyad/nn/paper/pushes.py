"""What must have pushed a flow in a closed box, read from its past frames."""

import torch
from torch import Tensor
from torch.nn import functional as F

from xdyad.simulate.box import carry, carry_itself

_SMOOTHNESS = 0.3


def _less_row_means(field: Tensor) -> Tensor:
    return field - field.mean(-1, keepdim=True)


def _at_centres(faces: Tensor) -> Tensor:
    return F.avg_pool2d(F.pad(faces, (0, 0, 1, 1), mode="replicate"), (2, 1), 1)


def _upward(curl: Tensor) -> Tensor:
    """The push along y that has this curl, on the inner faces, less each row's mean."""
    return _less_row_means(F.pad(curl.cumsum(-1), (1, 0)))


def _curl_of_push(before: Tensor, after: Tensor) -> Tensor:
    """Pressure has no curl, so the curl of what carrying leaves unexplained is the push's."""
    remainder = after - carry_itself(before)
    return remainder[:, 1:, 1:].diff(dim=-1) - remainder[:, :1, :, 1:].diff(dim=-2)


def explanations(before: Tensor, after: Tensor) -> Tensor:
    """The push along x alone, and the one along y alone, that turn `before` into `after`.

    All three are (batch, 2, y, x). Pressure hides each push's mean across its direction.
    """
    curl = _curl_of_push(before, after)
    return torch.cat([-_at_centres(_upward(curl.mT)).mT, _at_centres(_upward(curl))], 1)


def buoyancy(frames: Tensor) -> Tensor:
    """The buoyancy (batch, 1, y, x) that drove the last step of (batch, 3, 2, y, x) frames.

    A step shows it only up to a profile in y. But the flow bends that profile, so the next step
    reveals it, by linear least squares.
    """
    first, second, third = frames.unbind(1)
    size = first.shape[-1]
    identity = torch.eye(size, device=frames.device)
    rows = identity[:, :, None].expand(len(frames), -1, -1, size)
    carried = carry(torch.cat([explanations(first, second)[:, 1:], rows], 1), first)
    seen = _upward(_curl_of_push(second, third))

    bent = _less_row_means(F.avg_pool2d(carried, (2, 1), 1)).flatten(2)
    unexplained, design = seen.flatten(2) - bent[:, :1], bent[:, 1:]
    slopes = identity.diff(dim=0)
    # The last term fixes the profile's mean, which moves nothing.
    normal = design @ design.mT + _SMOOTHNESS * slopes.T @ slopes + 1 / size
    profile = torch.linalg.solve_ex(normal, design @ unexplained.mT).result

    means = carried.mean(-1, keepdim=True)
    hidden = means[:, :1] + (means[:, 1:] * profile[..., None]).sum(1, keepdim=True)
    return _at_centres(seen) + hidden - hidden.mean(2, keepdim=True)
