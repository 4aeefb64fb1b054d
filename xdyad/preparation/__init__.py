"""`prepare`: any source into a standard Zarr store that is quick to train on."""

from xdyad.preparation.run import prepare

__all__ = ["prepare"]
