"""Judge forecasts against a record or observations, beside the baselines."""

from xdyad.verify.api import compare, verify

__all__ = ["compare", "verify"]
