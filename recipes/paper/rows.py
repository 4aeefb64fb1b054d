"""The rows of the paper's tables as presets and options, and their reduced sizes."""

from typing import Any

Options = dict[str, Any]

_BASELINES = (
    "ResNet",
    "ResNet-c",
    "U-Net",
    "Unet-c",
    "PredRNN",
    "VarSepNet",
    "Mod-attn",
    "Mod-wt",
    "MetaNet",
    "MAML",
    "FNO",
    "Zero",
    "Persistence",
)
_DYAD_RESNET: dict[str, tuple[str, Options]] = {"DyAd+ResNet": ("paper", {})}

TABLES: dict[int, dict[str, tuple[str, Options]]] = {
    1: {
        **_DYAD_RESNET,
        "DyAd+Unet": ("paper-unet", {}),
        **{name: (name.lower(), {}) for name in _BASELINES},
    },
    2: {
        **_DYAD_RESNET,
        "No encoder": ("paper", {"encoder": "none"}),
        "No AdaPad": ("paper", {"adapad": False}),
        "Wrong labels": ("paper", {"encoder": "wrong-labels"}),
        "End to end": ("paper", {"encoder": "end-to-end"}),
    },
    4: {**_DYAD_RESNET, "No time-shift loss": ("paper", {"alpha": 0.0})},
    5: {
        **_DYAD_RESNET,
        "Concat input": ("paper", {"injection": "concat-input"}),
        "Kernel": ("paper", {"injection": "kernel"}),
        "Concat hidden": ("paper", {"injection": "concat-hidden"}),
        "Sum": ("paper", {"injection": "sum"}),
        "Bias": ("paper", {"injection": "bias"}),
    },
}

_DYAD = {"encoder_widths": (8, 16, 32, 64), "latent": 32}
_RESNET = {"widths": (16, 16, 32, 32, 64, 64, 64, 64, 64)}
_UNET = {"widths": (14, 28, 56, 104)}
_MODULES = {"widths": (24, 40, 56)}

REDUCED: dict[str, Options] = {
    "paper": _DYAD | {"widths": (16, 16, 32, 32, 64, 64, 64, 64)},
    "paper-unet": _DYAD | {"widths": (12, 24, 48, 96)},
    "resnet": _RESNET,
    "resnet-c": _RESNET,
    "u-net": _UNET,
    "unet-c": _UNET,
    "predrnn": {"width": 40, "layers": 2, "kernel": 3},
    "varsepnet": {"width": 24},
    "mod-attn": _MODULES,
    "mod-wt": _MODULES,
    "metanet": _UNET | {"support": 2},
    "maml": _RESNET | {"support": 2, "second_order": False},
    "fno": {"width": 20, "modes": 16},
}
"""Options that bring each forecaster to between 0.4 and 0.5 million weights."""
