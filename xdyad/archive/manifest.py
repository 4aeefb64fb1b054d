"""An archive's consolidated metadata: the one file that says how many slots are in use.

Each array's own metadata declares `CAPACITY` slots and never changes, because several files cannot
be replaced at once. The consolidated copy, which xarray reads, declares only the slots in use.
"""

import json
from collections.abc import Mapping
from typing import Any

from xdyad.archive.layout import CAPACITY, FLAG, VERSION, VERSION_KEY, ZarrFormat
from xdyad.archive.places import Place
from xdyad.errors import StoreError
from xdyad.ocean.vocabulary import START
from xdyad.storage import refuse_later_format

KEYS: dict[ZarrFormat, str] = {3: "zarr.json", 2: ".zmetadata"}


class Manifest:
    """Consolidated metadata in either Zarr format."""

    def __init__(self, content: bytes, zarr_format: ZarrFormat) -> None:
        self.zarr_format = zarr_format
        self.key = KEYS[zarr_format]
        self._document = json.loads(content)

    @classmethod
    def at(cls, place: Place) -> "Manifest | None":
        """The manifest of the archive at `place`; None if no Zarr store lies there."""
        for zarr_format, key in KEYS.items():
            if (content := place.read(key)) is not None:
                try:
                    manifest = cls(content, zarr_format)
                except ValueError as error:
                    raise StoreError(f"{place.name}/{key} is damaged: {error}") from error
                manifest._check_version(place.name)
                return manifest
        return None

    @property
    def dims(self) -> dict[str, tuple[str, ...]]:
        """The dimensions of each array."""
        entries = self._entries
        if self.zarr_format == 3:
            return {name: tuple(entries[name].get("dimension_names") or ()) for name in entries}
        names = [key.removesuffix("/.zarray") for key in entries if key.endswith("/.zarray")]
        return {name: tuple(entries[f"{name}/.zattrs"]["_ARRAY_DIMENSIONS"]) for name in names}

    @property
    def length(self) -> int:
        """The number of slots in use."""
        return self._array(FLAG)["shape"][0]

    def with_length(self, length: int) -> dict[str, bytes]:
        """Declare `length` slots, and give the file that says so."""
        for name, dims in self.dims.items():
            if START in dims:
                self._array(name)["shape"][dims.index(START)] = length
        return {self.key: json.dumps(self._document).encode()}

    def array_files(self) -> dict[str, bytes]:
        """The arrays' own metadata files, at full capacity."""
        self.with_length(CAPACITY)
        leaf = "zarr.json" if self.zarr_format == 3 else ".zarray"
        return {f"{name}/{leaf}": json.dumps(self._array(name)).encode() for name in self.dims}

    def include(self, other: "Manifest") -> None:
        """Also list the arrays that only `other` has."""
        for key, entry in other._entries.items():
            self._entries.setdefault(key, entry)

    @property
    def _entries(self) -> dict[str, Any]:
        if self.zarr_format == 2:
            return self._document["metadata"]
        return (self._document.get("consolidated_metadata") or {}).get("metadata", {})

    def _array(self, name: str) -> dict[str, Any]:
        return self._entries[name if self.zarr_format == 3 else f"{name}/.zarray"]

    def _check_version(self, name: str) -> None:
        attrs: Mapping[str, Any] = (
            self._document.get("attributes", {})
            if self.zarr_format == 3
            else self._entries.get(".zattrs", {})
        )
        version = attrs.get(VERSION_KEY)
        refuse_later_format(f"The archive {name}", version or 0, VERSION, StoreError)
        if version is None or FLAG not in self.dims:
            raise StoreError(
                f"{name} is a Zarr store but not an xdyad archive. Read it with "
                "xdyad.open_dataset, and give to_archive a path of its own."
            )
