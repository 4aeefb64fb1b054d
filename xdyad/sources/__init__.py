"""Files, catalogs and services, opened lazily and left as their producers wrote them."""

from xdyad.sources.opening import open_dataset, open_weather

__all__ = ["open_dataset", "open_weather"]
