"""Systems by name: the flows of the dysts package, and the food chain."""

import copy
from functools import partial
from importlib.metadata import version
from typing import Any

import numpy as np

from xdyad.errors import InputError, MissingDependencyError
from xdyad.simulate.ecosystem import FOOD_CHAIN
from xdyad.simulate.ode import ODE


def system(name: str) -> ODE:
    """The equations behind a name.

    Args:
        name: "FoodChain", or a dysts flow without delays, such as "Lorenz".
    """
    if name == FOOD_CHAIN.name:
        return FOOD_CHAIN
    flows = _flows()
    if name not in flows:
        raise InputError(
            f"No system is called {name!r}. `validyna.systems()` lists the names; "
            "pass your own equations as a `validyna.ODE`, under `systems=`."
        )
    flow = flows[name]()
    observe = getattr(flow, "_postprocessing", None)
    return ODE(
        name=name,
        rhs=partial(_derivative, flow),
        start=tuple(flow.ic.tolist()),
        period=flow.period,
        parameters={key: value for key, value in flow.params.items() if np.ndim(value) == 0},
        observe=getattr(observe, "py_func", observe),
        unbounded=tuple(flow.unbounded_indices),
        version=f"dysts {version('dysts')}",
    )


def systems(dimension: int | None = None) -> list[str]:
    """Names of the dysts flows.

    Args:
        dimension: Keep only those with this many components.
    """
    flows = _flows().items()
    return [name for name, flow in flows if dimension is None or len(flow().ic) == dimension]


def _flows() -> dict[str, Any]:
    try:
        from dysts import flows
        from dysts.systems import get_attractor_list
    except ImportError as error:
        raise MissingDependencyError(
            "Named attractors come from dysts: pip install 'xdyad[validyna]'"
        ) from error
    return {name: getattr(flows, name) for name in get_attractor_list("continuous_no_delay")}


def _derivative(flow: Any, state: np.ndarray, t: Any, /, **parameters: Any) -> Any:
    """dysts writes a flow either as a static `_rhs` or as a method that reads attributes."""
    if type(flow).rhs.__qualname__ == "DynSys.rhs":
        # The plain function: compiling it takes longer than the whole integration.
        plain = getattr(flow._rhs, "py_func", flow._rhs)
        values = flow.params | parameters
        return plain(*state, t, *[values[key] for key in sorted(values)])
    changed = copy.copy(flow)
    vars(changed).update(parameters)
    return changed.rhs(state, t)
