"""Bilinear weights from a curved grid, built once by ESMF and kept in the user's cache."""

import hashlib
import warnings
from contextlib import suppress
from importlib.util import find_spec
from zipfile import BadZipFile

import numpy as np
import platformdirs
import xarray as xr
from scipy import ndimage, sparse

from xdyad.errors import MissingDependencyError
from xdyad.ocean.mesh import Mesh
from xdyad.storage import whole_file

_METHOD = "bilinear"
_INSTALL = (
    "This grid is curvilinear or projected, and regridding it needs xESMF with ESMF. Install them "
    "with `conda install -c conda-forge xesmf`."
)


def scatter_weights(source: Mesh, latitude: np.ndarray, longitude: np.ndarray) -> sparse.csr_array:
    """(new points, old points) weights onto two axes; rows outside the source are empty."""
    # Asked before the cache is, so that whether a call works never depends on earlier calls.
    if not (find_spec("xesmf") and find_spec("esmpy")):
        raise MissingDependencyError(_INSTALL)
    key = hashlib.sha256(_METHOD.encode())
    for values in (source.y, source.x, latitude, longitude):
        key.update(str(values.shape).encode() + values.tobytes())
    path = platformdirs.user_cache_path("xdyad") / "weights" / f"{key.hexdigest()[:32]}.npz"
    with suppress(OSError, ValueError, EOFError, BadZipFile), path.open("rb") as saved:
        return sparse.load_npz(saved)
    weights = _build(source, latitude, longitude)
    with suppress(OSError), whole_file(path) as scratch:
        sparse.save_npz(scratch, weights, compressed=False)
    return weights


def _build(source: Mesh, latitude: np.ndarray, longitude: np.ndarray) -> sparse.csr_array:
    try:
        import xesmf
    except ImportError as error:
        raise MissingDependencyError(_INSTALL) from error

    placed = np.isfinite(source.y)
    # Points without a place borrow a neighbour's: a filler would make huge cells, slow to search.
    nearest = tuple(ndimage.distance_transform_edt(~placed, None, False, return_indices=True))
    planes = {"lat": source.y[nearest], "lon": source.x[nearest]}
    planes |= {} if placed.all() else {"mask": placed.astype(np.int32)}
    old = xr.Dataset({name: (("y", "x"), values) for name, values in planes.items()})
    new = xr.Dataset(coords={"lat": latitude, "lon": longitude})
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Input array is not F_CONTIGUOUS")
        regridder = xesmf.Regridder(
            old, new, _METHOD, periodic=source.closes, ignore_degenerate=True
        )
    weights = sparse.csr_array(regridder.weights.data.tocsr())
    weights.data = np.nan_to_num(weights.data)
    return weights
