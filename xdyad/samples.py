"""Simulated data to try things on, made on the spot."""

from xdyad.simulate.ocean import ocean, weather
from xdyad.simulate.smoke import smoke_flows as smoke

__all__ = ["ocean", "smoke", "weather"]
