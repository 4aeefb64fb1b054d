"""The `.dyad` accessor. Each method hands its Dataset to the function that documents it.

Imports sit inside the methods so that torch, Dask and matplotlib load only when needed.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import xarray as xr

from xdyad.keywords import check_keywords

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from xdyad.model.trained import Model
    from xdyad.storage import PathLike
    from xdyad.training.batches import Batches

Result = TypeVar("Result")


@xr.register_dataset_accessor("dyad")
@xr.register_dataarray_accessor("dyad")
class DyadAccessor:
    """Forecast, train and verify. It keeps no state and never changes its Dataset."""

    def __init__(self, data: xr.Dataset | xr.DataArray) -> None:
        self._data = data

    @property
    def _ds(self) -> xr.Dataset:
        from xdyad.ocean.recognition import named_dataset

        return self._data if isinstance(self._data, xr.Dataset) else named_dataset(self._data)

    def _call(self, function: Callable[..., Result], /, *args: Any, **options: Any) -> Result:
        check_keywords(function, options)
        if options.get("truth") is not None:
            options["truth"] = DyadAccessor(options["truth"])._ds
        return function(self._ds, *args, **options)

    def __repr__(self) -> str:
        from xdyad.ocean.describe import describe

        return describe(self._ds)

    def standardize(self, **options: Any) -> xr.Dataset:
        """The data in standard form. See [standardize][xdyad.ocean.standard.standardize]."""
        from xdyad.ocean.standard import standardize

        return self._call(standardize, **options)

    def regrid(self, resolution: float | None = None, **options: Any) -> xr.Dataset:
        """The data on a regular grid. See [regrid][xdyad.ocean.standard.regrid]."""
        from xdyad.ocean.standard import regrid

        return self._call(regrid, resolution, **options)

    def tiles(self, size: int = 64, **options: Any) -> xr.Dataset:
        """Lazy task subregions. See [tiles][xdyad.ocean.tiles.tiles]."""
        from xdyad.ocean.tiles import tiles

        return self._call(tiles, size, **options)

    def labels(self, **options: Any) -> xr.Dataset:
        """Weak labels of each tile. See [labels][xdyad.ocean.labels.labels]."""
        from xdyad.ocean.labels import labels

        return self._call(labels, **options)

    def spectra(self, **options: Any) -> xr.Dataset:
        """Wavenumber spectra. See [spectra][xdyad.ocean.spectra.spectra]."""
        from xdyad.ocean.spectra import spectra

        return self._call(spectra, **options)

    def climatology(self, **options: Any) -> xr.Dataset:
        """Each cell's normal state. See [climatology][xdyad.classical.climatology.climatology]."""
        from xdyad.classical.climatology import climatology

        return self._call(climatology, **options)

    def batches(
        self, history: int = 20, steps: int = 10, batch_size: int = 32, **options: Any
    ) -> Batches:
        """Torch batches. See [batches][xdyad.training.batches.batches]."""
        from xdyad.training.batches import batches

        return self._call(batches, history, steps, batch_size, **options)

    def fit(self, **options: Any) -> Model:
        """Train a model on this record. See [fit][xdyad.training.fit.fit]."""
        from xdyad.training.fit import fit

        return self._call(fit, **options)

    def encode(self, **options: Any) -> xr.Dataset:
        """What the encoder infers of each tile. See [encode][xdyad.forecast.encode.encode]."""
        from xdyad.forecast.encode import encode

        return self._call(encode, **options)

    def forecast(self, steps: int = 10, **options: Any) -> xr.Dataset:
        """The record, continued. See [forecast][xdyad.forecast.runs.forecast]."""
        from xdyad.forecast.runs import forecast

        return self._call(forecast, steps, **options)

    def hindcast(self, inits: Any, steps: int = 10, **options: Any) -> xr.Dataset:
        """Forecasts from many starts. See [hindcast][xdyad.forecast.runs.hindcast]."""
        from xdyad.forecast.runs import hindcast

        return self._call(hindcast, inits, steps, **options)

    def verify(self, truth: xr.Dataset | xr.DataArray, **options: Any) -> xr.Dataset:
        """Scores beside the baselines'. See [verify][xdyad.verify.verify]."""
        from xdyad.verify import verify

        return self._call(verify, truth=truth, **options)

    def plot(self, *args: Any, **options: Any) -> Figure:
        """A picture of a forecast, scores, spectra or tiles. See [plot][xdyad.plot.plot]."""
        from xdyad.plot import plot

        return self._call(plot, *args, **options)

    def to_archive(self, store: PathLike, **options: Any) -> Any:
        """Add these runs to a Zarr archive. See [to_archive][xdyad.archive.to_archive]."""
        from xdyad.archive import to_archive

        return self._call(to_archive, store, **options)

    def export(self, path: PathLike, layout: str = "drift", **options: Any) -> Any:
        """Write runs for another tool. See [export][xdyad.archive.export]."""
        from xdyad.archive import export

        return self._call(export, path, layout, **options)
