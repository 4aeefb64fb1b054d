"""Anyone's forecast as arrays over members, starts and leads. No field is read here."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from xdyad._arguments import listed
from xdyad.cf.detect import Field, Names, find_axes, find_beside, find_fields, names_of
from xdyad.cf.leads import is_dated, many_starts, periods
from xdyad.cf.names import INITIAL, LEAD, MEMBER, START, VALID
from xdyad.cf.vertical import choose_level
from xdyad.errors import InputError
from xdyad.record.lazy import renamed
from xdyad.record.masking import unpacked
from xdyad.record.mesh import Mesh, find_mesh

DIMS = ("member", "start", "lead", "task", "y", "x")
_ROLES = {MEMBER: "member", START: "start", LEAD: "lead"}


class RunTimes:
    """When a canonical forecast starts and how far it looks ahead."""

    def __init__(self, runs: xr.Dataset) -> None:
        self.starts, self.periods, self.dated = runs[START].values, periods(runs), is_dated(runs)
        self._valid = runs[VALID].values

    def valid(self, start: int, lead: int) -> Any:
        """The time that is forecast, from the indices of a start and a lead."""
        return self._valid[lead, start]


@dataclass(frozen=True, eq=False)
class Runs:
    """A forecast's fields, in their own units and as lazy as they came."""

    variables: dict[str, xr.Variable]
    """Over any of `DIMS` in any order, with y and x ascending."""
    fields: tuple[Field, ...]
    times: RunTimes
    mesh: Mesh
    tasks: np.ndarray | None
    """Their labels, if they have any."""
    metres: float | None
    """The depth, if it is stated."""
    notes: dict[str, np.ndarray]
    """`model_id` and `trained_spans` for each start, where the forecast records them."""

    def size(self, dim: str) -> int:
        """The length of one of `DIMS`."""
        return next(iter(self.variables.values())).sizes.get(dim, 1)

    def label(self, field: Field) -> str:
        """What to call a field: its variable, or "currents" for a lone pair."""
        pairs = sum(other.kind == "currents" for other in self.fields)
        return "currents" if field.kind == "currents" and pairs == 1 else field.label


def read_runs(
    ds: xr.Dataset,
    variables: str | Iterable[str] | None = None,
    names: Names | None = None,
    depth: float | None = None,
    init: Any = None,
) -> Runs:
    """Recognise a forecast in either layout. The arguments are those of `verify`."""
    ds = many_starts(ds, init)
    if not ds.sizes[START] or not ds.sizes[LEAD]:
        raise InputError(
            "The forecast has no starts or no leads. Check the selection made from it."
        )
    times, frames = RunTimes(ds), _frames(ds)
    names = names_within(frames, names)
    fields = find_fields(frames, variables, names)
    first = find_axes(frames, fields[0].names[0], names)
    mesh = find_mesh(frames, first, centre_globe=True)
    found, depths = {}, set()
    for name in names_of(fields):
        axes = find_axes(frames, name, names)
        if axes != first and not find_mesh(frames, axes, centre_globe=True).matches(mesh):
            raise InputError(
                f"{name!r} and {fields[0].names[0]!r} lie on different grids. Take one at a time "
                "with variables=, with currents at the cells' centres."
            )
        own = _ROLES | {axes.task: "task"}
        chosen = {dim: 0 for dim in (*axes.others, axes.time) if dim and dim not in own}
        chosen = {dim: 0 for dim in chosen if dim in ds.variables[name].dims}
        if unexplained := [dim for dim in chosen if ds.sizes[dim] > 1]:
            raise InputError(
                f"The forecast of {name!r} has a dimension {unexplained[0]!r} that is no start, "
                f"lead, member or depth. Choose one with .isel({unexplained[0]}=0), or call it "
                "'realization' if it holds members."
            )
        level = axes.depth or find_beside(frames, name, "depth", names)
        if level and frames[level].ndim <= 1:
            chosen[level], metres, _ = choose_level(frames, level, depth)
            depths.add(metres)
        variable = unpacked(ds.variables[name].to_base_variable())
        variable = variable.isel(chosen, missing_dims="ignore")
        own_mesh = mesh if axes == first else find_mesh(frames, axes, centre_globe=True)
        plane = dict(zip(own_mesh.dims, ("y", "x"), strict=True))
        found[name] = renamed(own_mesh.ordered(variable), own | plane)
        found[name].attrs = ds.variables[name].attrs
    task = first.task or "task"
    tasks = np.ravel(ds[task].values) if task in ds.variables else None
    notes = {
        name: np.resize([str(text) for text in ds[name].values.flat], len(times.starts))
        for name in ("model_id", "trained_spans")
        if name in ds.variables and ds[name].size in (1, len(times.starts))
    }
    return Runs(found, fields, times, mesh, tasks, depths.pop() if depths else None, notes)


def _frames(ds: xr.Dataset) -> xr.Dataset:
    """Stand-ins for one frame of each forecast variable: enough to recognise it, at no cost."""
    run_dims, needed = set(_ROLES), {START, LEAD}
    kept = {}
    for name, item in ds.variables.items():
        if name in _ROLES or "wavenumber" in item.dims or str(name).endswith(INITIAL):
            continue
        if not run_dims & set(item.dims):
            kept[name] = item
        elif needed <= set(item.dims) and len(set(item.dims) - run_dims) >= 2:
            sizes = {dim: size for dim, size in item.sizes.items() if dim not in run_dims}
            blank = np.broadcast_to(np.zeros((), item.dtype), tuple(sizes.values()))
            kept[name] = xr.Variable(tuple(sizes), blank, item.attrs)
    return xr.Dataset(kept).set_coords([name for name in kept if name in ds.coords])


def names_within(ds: xr.Dataset, names: Names | None) -> Names:
    """The entries of `names=` that concern this Dataset; the rest are for the other one."""
    present = {*ds.variables, *ds.dims}
    return {key: value for key, value in (names or {}).items() if present & {key, *listed(value)}}


def stacked(components: Sequence[xr.Variable]) -> np.ndarray:
    """Load a field as a fresh float32 (member, start, lead, component, task, y, x)."""
    parts = [item.compute().set_dims(DIMS).values for item in components]
    with np.errstate(over="ignore"):
        return np.stack(parts, axis=3, dtype=np.float32, casting="unsafe")
