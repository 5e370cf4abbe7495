"""Presets: plain settings for a kind of image, each of which the user can override."""

from typing import Any

# Okabe and Ito's palette, then Tol's muted one: both are made for colour-blind readers.
PALETTE = (
    "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#f0e442", "#56b4e9", "#d55e00",
    "#332288", "#999933", "#882255", "#44aa99", "#ddcc77", "#aa4499", "#117733",
)  # fmt: skip

_BRAIN: dict[str, Any] = {
    "n_classes": 3,
    "bias": True,
    "mixed": True,
    "atlas": "auto",
    "auto_mask": "brain",
    "teaching": "borders",
    # A class with no peak stays at its start. Of a stripped brain, about a tenth is mostly CSF.
    "start_quantiles": (0.05, 0.4, 0.88),
    "class_names": ("CSF", "Grey matter", "White matter"),
    "class_colors": ("#0072b2", "#e69f00", "#009e73"),
}

PRESETS: dict[str, dict[str, Any]] = {
    "general": {},
    "brain": {**_BRAIN, "order": "csf-first"},
    # These differ from `brain` only where the atlas is not used.
    "brain-t1": _BRAIN,
    "brain-t2": {
        **_BRAIN,
        "start_quantiles": (0.95, 0.6, 0.12),
        "order": "falling",
        "bright_rim": True,
    },
    "ct": {"n_classes": 4, "mixed": True, "teaching": "borders"},
    "fluorescence": {
        "n_classes": 2,
        "local_contrast": True,
        "teaching": "borders",
        "class_names": ("Background", "Signal"),
    },
}
