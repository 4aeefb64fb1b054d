"""A fished food chain: the worked example of an equation written by hand."""

from typing import Any

from xdyad.simulate.ode import ODE


def _food_chain(
    state: Any,
    t: Any,
    capacity: float,
    grazer_metabolism: float,
    grazing: float,
    fish_metabolism: float,
    predation: float,
    harvest: float,
) -> tuple[Any, Any, Any]:
    algae, grazers, fish = state
    grazed = grazer_metabolism * grazing * grazers * algae / (algae + 0.16129)
    eaten = fish_metabolism * predation * fish * grazers / (grazers + 0.5)
    return (
        algae * (1 - algae / capacity) - grazed,
        grazed - grazer_metabolism * grazers - eaten,
        eaten - (fish_metabolism + harvest) * fish,
    )


FOOD_CHAIN = ODE(
    name="FoodChain",
    rhs=_food_chain,
    start=(0.55, 0.35, 0.8),
    period=45.0,
    parameters={
        "capacity": 0.97,
        "grazer_metabolism": 0.4,
        "grazing": 2.009,
        "fish_metabolism": 0.08,
        "predation": 2.876,
        "harvest": 0.0,
    },
    version="1",
)
"""Algae, grazers and fish with saturating appetites, in units of the algae's growth time.

`capacity` rises with nutrients; `harvest` is the share of the fish caught in unit time.
"""
