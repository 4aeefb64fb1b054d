"""Judge a forecast against the truth, beside the baselines."""

from xdyad.verify.scoring import verify

__all__ = ["verify"]
