"""The scores as an HTML page. It has pictures, so it is made in `xdyad.plot`."""

from xdyad.plot.report import write_report

__all__ = ["write_report"]
