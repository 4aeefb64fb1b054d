"""Pictures of forecasts, records, products and scores, and the pages that hold them."""

from xdyad.plot.api import plot

__all__ = ["plot"]
