"""Files, catalogs and Copernicus Marine, opened lazily and left as their producers wrote them."""

from xdyad.sources.opening import open_dataset

__all__ = ["open_dataset"]
