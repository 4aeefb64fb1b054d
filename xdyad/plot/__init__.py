"""Pictures of forecasts, records, scores, spectra and tiles."""

from xdyad.plot.choice import plot

__all__ = ["plot"]
