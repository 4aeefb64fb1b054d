"""What the paper's networks and its baselines share: frames scaled by global statistics."""

from torch import Tensor

from xdyad.nn.interface import Network, Window


class Standardised(Network):
    """A network that sees the field less its training mean, over its spread, with land at 0."""

    def standardise(self, frames: Tensor) -> Tensor:
        """(..., component, y, x) in standard units to the network's own."""
        return ((frames - self.mean) / self.std).nan_to_num()

    def recent(self, window: Window) -> Tensor:
        """The standardised window without its look back, (batch, history, component, y, x)."""
        return self.standardise(window.frames[:, -self.history :])

    def advance(self, frames: Tensor, z: Tensor) -> Tensor:
        """The next `block` standardised frames, (batch, block, component, y, x)."""
        raise NotImplementedError

    def forward(self, window: Window, z: Tensor) -> Tensor:
        return self.advance(self.recent(window), z).float() * self.std + self.mean
