"""Keep runs in a Zarr archive, and write them out for other tools."""

from xdyad.archive.exports import export
from xdyad.archive.reading import open_archive
from xdyad.archive.writing import Written, to_archive

__all__ = ["Written", "export", "open_archive", "to_archive"]
