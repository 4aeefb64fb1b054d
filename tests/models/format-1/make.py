"""How release 0.2.0 wrote the stored models and their golden forecasts. Only it can run this.

The weights are random, so that every input of every layer matters.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from xdyad.model.card import Architecture, Card, Labels, Variable
from xdyad.model.rollout import predict
from xdyad.model.trained import Model, build_network
from xdyad.nn.interface import Window
from xdyad.nn.presets import PRESETS

import xdyad

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent))
import inputs  # noqa: E402

PLAIN = {"widths": (4, 6)}
DYAD = PLAIN | {"encoder_widths": (4, 4), "latent": 4}
SMOKE = DYAD | {"widths": (2, 4), "depths": (1, 1), "tracers": 3}
PAPER = {
    **dict.fromkeys(["paper", "paper-unet"], DYAD),
    **dict.fromkeys(["smoke", "smoke-buoyant"], SMOKE),
    **dict.fromkeys(["resnet", "resnet-c", "u-net", "unet-c"], PLAIN),
    **dict.fromkeys(["mod-attn", "mod-wt"], PLAIN | {"modules": 2}),
    **dict.fromkeys(["metanet", "maml"], PLAIN | {"support": 2}),
    "predrnn": {"width": 2, "layers": 2, "kernel": 3},
    "varsepnet": {"width": 2},
    "fno": {"width": 4, "modes": 4, "layers": 1},
    **{
        f"paper.{injection}": DYAD | {"injection": injection}
        for injection in ("concat-input", "kernel", "concat-hidden", "sum", "bias")
    },
    "paper.no-encoder": DYAD | {"encoder": "none"},
}


def stored(path, preset, options, components, kinds, **scales):
    labels = Labels(names=["log_vorticity", "mean_temperature"], mean=[0, 0], std=[1, 4])
    options = {**PRESETS[preset].options, **options}
    described = Architecture(preset=preset, components=components, labels=labels, options=options)
    torch.manual_seed(0)
    network = build_network(described)
    for name, values in network.state_dict().items():
        if name in dict(network.named_parameters()):
            values += torch.randn_like(values) * (
                0.5 / values[0].numel() ** 0.5 if values.ndim > 1 else 0.1
            )
        elif name.endswith(("mean", "std", "running_var")):
            values += 0.3 * torch.rand_like(values)
    variables = [Variable(kind=kind, names=names, units="") for kind, names in kinds.items()]
    card = Card(name=preset, architectures=[described], variables=variables, **scales)
    path.parent.mkdir(exist_ok=True)
    Model(card, [network]).save(path, half=True)
    return xdyad.load_model(path)


assert xdyad.__version__ == "0.2.0"
golden = {}
kinds = {"temperature": ["thetao"], "salinity": ["so"], "sea_level": ["zos"]}
kinds |= {"currents": ["uo", "vo"], "scalar": ["tracer"]}
options = {"widths": (8, 8, 8), "depths": (1, 1, 1), "latent": 8}
model = stored(HERE / "dyad.safetensors", "dyad", options, 1, kinds, step_days=1, cell_km=(9, 28))
climatology = inputs.sea().dyad.climatology(until="2021-08-31", variables=list(inputs.sea(2)))
climatology.to_netcdf(HERE / "climatology.nc")
for case, forecast in inputs.forecasts(model, climatology).items():
    golden |= {f"{case}/{name}": forecast[name].values[..., ::3, ::3] for name in inputs.sea(2)}
for components in (1, 2):
    parts = inputs.inferred(model.networks[0], Window(**inputs.windows(components)), predict)
    golden |= {f"{components} components/{name}": values for name, values in parts.items()}
for name, options in PAPER.items():
    path, preset = HERE / "paper" / f"{name}.safetensors", name.split(".")[0]
    model = stored(path, preset, options, 2, {"currents": ["u", "v"]}, step_days=None, cell_km=None)
    forecast = inputs.box().dyad.forecast(3, model=model, check=False)
    golden |= {f"{name}/{part}": forecast[part].values[..., ::9, ::9] for part in "uv"}
np.savez_compressed(HERE / "golden.npz", **golden)
