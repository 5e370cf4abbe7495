"""Whether a file holds labels or an image."""

import re

import numpy as np

from napari_fcm.io.scan import Scan

_HINT = re.compile(r"label|mask|seg|parc|truth|structures|objects|(?<![a-z])roi", re.IGNORECASE)
_LAST_WORD = re.compile(
    r"(?<![a-z])(labels?|(brain)?mask|roi|a?seg|truth|structures)$", re.IGNORECASE
)
_LABEL_INTENTS = 1002, 1003  # NIfTI's codes for labels and for anatomical names
_SAMPLED = 2_000_000
# Of the voxels that are not 0, this share equals its neighbour. An image that was enlarged twice
# without interpolation has a half. Few values, or a name for labels, lower the bar.
_EVEN, _ROUGH = 0.7, 0.4
_FEW = 32


def holds_labels(scan: Scan, name: str) -> bool:
    """By its header, or else by its values. Of a large file, only the name is looked at."""
    if len(scan.channels) > 1:
        return False
    array, header = scan.channels[0], scan.grid.header
    if hasattr(header, "get_intent") and header["intent_code"] in _LABEL_INTENTS:
        return True
    if not isinstance(array, np.ndarray):
        return bool(_LAST_WORD.search(name))
    rows = array.reshape(-1, array.shape[-1])[:: array.size // _SAMPLED | 1]
    if rows.dtype.kind == "f" and not np.allclose(rows, rows.round(), 0, 1e-3):
        return False
    marked = rows[:, 1:] != 0
    even = np.count_nonzero(marked & (rows[:, 1:] == rows[:, :-1])) / max(int(marked.sum()), 1)
    is_few = len(np.unique(rows)) <= _FEW
    if _HINT.search(name):
        return bool(is_few or even > _ROUGH)
    # A drawing or a clean phantom is as even, so without a hint it takes a scan with a background.
    return bool(scan.grid.oriented and even > (_ROUGH if is_few else _EVEN) and rows.min() == 0)
