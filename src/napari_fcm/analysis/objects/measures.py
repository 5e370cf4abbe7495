"""A row of measures for each object."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from napari_fcm.core.types import Array


def _extents(moments: Sequence[float]) -> Array:
    """The axes of the ellipse or ellipsoid that has these principal moments of inertia."""
    count = len(moments)
    variances = sum(moments) / max(count - 1, 1) - np.array(moments)
    return np.asarray(2 * np.sqrt((count + 2) * variances.clip(0)))


def measured(
    numbered: Array, channels: Array, spacing: Sequence[float], unit: str | None
) -> list[dict[str, Any]]:
    """Of 2D or 3D objects. Positions are indices, and sizes are in the spacing's unit."""
    from skimage.measure import regionprops

    rows = []
    for each in regionprops(numbered, spacing=tuple(spacing)):
        lengths, values = _extents(each.inertia_tensor_eigvals), channels[:, *each.coords.T]
        ends = zip(each.slice, numbered.shape, strict=True)
        row = {
            "id": each.label,
            **dict(zip("zyx"[-numbered.ndim :], each.coords.mean(axis=0).tolist(), strict=True)),
            "voxels": int(each.num_pixels),
            "size": float(each.area),
            "size_unit": unit and unit + "²³"[numbered.ndim - 2],
            "length": float(lengths.max()),
            "width": float(lengths.min()),
            "roundness": float(lengths.min() / lengths.max()) if lengths.any() else 1.0,
            "on_edge": any(at.start == 0 or at.stop == size for at, size in ends),
        }
        for number, own in enumerate(values, 1):
            finite = own[np.isfinite(own)].astype(float)
            row[f"mean_{number}"] = float(finite.mean()) if len(finite) else None
            row[f"max_{number}"] = float(finite.max()) if len(finite) else None
        rows.append(row)
    return rows
