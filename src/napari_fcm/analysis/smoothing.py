"""Separable filters: on all cores, and kept from seeing anything outside the mask."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import ndimage

from napari_fcm.core.threads import chunks, parallel_map
from napari_fcm.core.tiling import Block, blocks
from napari_fcm.core.types import Array
from napari_fcm.core.voxels import Neighbourhood

_PIECE = 1 << 18


def per_axis(length: float, neighbourhood: Neighbourhood) -> Array:
    """A length in voxels along each axis."""
    return length / np.maximum(neighbourhood.steps, 1)


def box(radius: float, neighbourhood: Neighbourhood) -> Array:
    return np.asarray(2 * np.round(per_axis(radius, neighbourhood)).astype(int) + 1)


def _separably(filter1d: Callable[..., object], image: Array, sizes: Any, idle: float) -> Array:
    """Filter along each axis in turn. Lines are independent, so threads share them out."""
    source, out = image, np.empty(image.shape, image.dtype)
    for axis, size in enumerate(np.asarray(sizes).tolist()):
        if size != idle:
            pairs = list(zip(_lines(source, axis), _lines(out, axis), strict=True))
            parallel_map(partial(_filter_into, filter1d, size), pairs)
            source = out
    return out if source is out else image.copy()


def _lines(image: Array, axis: int) -> list[Array]:
    """Views that hold every line along `axis` once, as their last axis."""
    lines = np.moveaxis(image[None], axis + 1, -1)
    lines = np.moveaxis(lines, int(np.argmax(lines.shape[:-1])), 0)
    return [lines[part] for part in chunks(len(lines), max(16, _PIECE * len(lines) // lines.size))]


def _filter_into(filter1d: Callable[..., object], size: float, pair: tuple[Array, Array]) -> None:
    filter1d(pair[0], size, output=pair[1])


def blurred(image: Array, sigma: Any, truncate: float = 3) -> Array:
    return _separably(partial(ndimage.gaussian_filter1d, truncate=truncate), image, sigma, 0)


def box_mean(image: Array, size: Any) -> Array:
    return _separably(ndimage.uniform_filter1d, image, size, 1)


def box_minimum(image: Array, size: Any) -> Array:
    return _separably(ndimage.minimum_filter1d, image, size, 1)


def box_maximum(image: Array, size: Any) -> Array:
    return _separably(ndimage.maximum_filter1d, image, size, 1)


def steepness(image: Array, neighbourhood: Neighbourhood) -> Array:
    """The squared length of the gradient, in blocks that stay in the cache."""
    out = np.zeros(image.shape, image.dtype)

    def work(block: Block) -> None:
        for axis, step in enumerate(neighbourhood.steps):
            if np.isfinite(step) and image.shape[axis] > 1:
                slope = np.gradient(image[block.with_halo], step, axis=axis)
                out[block.own] += np.square(slope[block.within])

    parallel_map(work, blocks(image.shape, (1, 1, 1), _PIECE))
    return out


def gaussian(image: Array, mask: Array, sigma: Array, empty: float = 0) -> Array:
    """The mean of the masked voxels, with Gaussian weights; `empty` where none is near."""
    if mask.all():
        return blurred(image, sigma)
    total, weight = (
        blurred(np.where(mask, part, np.float32(0)), sigma) for part in (image, np.float32(1))
    )
    return np.asarray(np.divide(total, weight, out=np.full_like(total, empty), where=weight > 1e-6))


def extended(image: Array, mask: Array, sigma: Array, empty: float) -> Array:
    """Continue the image smoothly past the mask, for filters that know no masks."""
    return image if mask.all() else np.where(mask, image, gaussian(image, mask, sigma, empty))
