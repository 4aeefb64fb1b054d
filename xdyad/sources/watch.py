"""Tell a chunk that the server withheld from land: the Copernicus client reads both as NaN."""

from typing import Any

import numpy as np
import xarray as xr
from xarray.core import indexing

from xdyad.errors import SourceError

# Coordinates that number the stored chunk of each row and each column.
ROW, COLUMN = "stored_row", "stored_column"
# The open sea never freezes nearer to the equator than this.
_ICE_LATITUDE = 40


def watched(ds: xr.Dataset, record: xr.Dataset, source: str, ice_gaps: bool) -> xr.Dataset:
    """`ds`, still lazy, with every read checked against the sea mask.

    Args:
        ds: The request, over (time, [depth,] latitude, longitude).
        record: The same box on all dates. Three of its frames vote on the mask, so the mask holds
            even if one of them is withheld.
        source: The dataset's id, for messages.
        ice_gaps: Whether the product has no values under sea ice.
    """
    witnesses = record.isel(time=np.unique(np.linspace(0, record.sizes["time"] - 1, 3, dtype=int)))
    fields = {}
    for name, field in ds.data_vars.items():
        if "time" in field.dims:
            array = _Watched(field, witnesses.variables[name], f"{name} of {source}", ice_gaps)
            fields[name] = (field.dims, indexing.LazilyIndexedArray(array), field.attrs)
    return ds.assign(fields).drop_vars([ROW, COLUMN]).drop_encoding()


class _Watched(xr.backends.BackendArray):
    def __init__(
        self, field: xr.DataArray, witnesses: xr.Variable, label: str, ice_gaps: bool
    ) -> None:
        self.field, self.witnesses, self.label, self.ice_gaps = field, witnesses, label, ice_gaps
        self.shape, self.dtype = field.shape, field.dtype
        self._masks: dict[str, np.ndarray] = {}

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        support = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, key: tuple[Any, ...]) -> np.ndarray:
        points = tuple(axis for axis, part in enumerate(key) if not isinstance(part, slice))
        key = tuple(slice(part, part + 1) if at in points else part for at, part in enumerate(key))
        part = self.field[key]
        values = self._fetch(part.variable)
        if values.size:
            self._check(part, values, key[1:])
        return values.squeeze(points)

    def _fetch(self, variable: xr.Variable) -> np.ndarray:
        try:
            return variable.values
        except Exception as error:
            kind = type(error).__name__  # its text may quote a URL that carries the username
        raise SourceError(f"Copernicus Marine did not deliver {self.label} ({kind}). Try again.")

    def _check(self, part: xr.DataArray, values: np.ndarray, cells: tuple[slice, ...]) -> None:
        rows, cols = (np.flatnonzero(np.diff(part[n].values, prepend=-1)) for n in (ROW, COLUMN))

        def any_in_chunk(flags: np.ndarray) -> np.ndarray:
            return np.logical_or.reduceat(np.logical_or.reduceat(flags, cols, -1), rows, -2)

        empty = ~any_in_chunk(np.isfinite(values))
        if not empty.any():
            return
        lost = empty & any_in_chunk(self._mask(cells))
        if lost.any():
            time, *_, row, col = np.argwhere(lost)[0]
            corner = part.isel(time=time, latitude=rows[row], longitude=cols[col])
            raise SourceError(
                f"Copernicus Marine sent no {self.label} for {str(corner.time.values)[:10]} from "
                f"{corner.latitude.item():g} north, {corner.longitude.item():g} east, where there "
                "is sea: a chunk was refused or is missing. Try again; `prepare` keeps what it has."
            )

    def _mask(self, cells: tuple[slice, ...]) -> np.ndarray:
        """Cells that must have a value. Fetched only once a chunk has come back empty."""
        if str(cells) not in self._masks:
            seen = np.isfinite(self._fetch(self.witnesses[(slice(None), *cells)]))
            sea = 2 * seen.sum(0) >= len(seen)
            if self.ice_gaps:
                sea &= np.abs(self.field["latitude"].values[cells[-2], None]) < _ICE_LATITUDE
            self._masks[str(cells)] = sea
        return self._masks[str(cells)]
