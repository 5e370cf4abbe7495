"""A sample of a head's voxels at full resolution, where block means would mix the tissues."""

from dataclasses import dataclass

import numpy as np

from napari_fcm.core.types import Array
from napari_fcm.priors import atlas
from napari_fcm.priors.head import Head, measured
from napari_fcm.priors.maps import sample, transformed

_CLEAR = 0.003  # of `Atlas.near_ventricles`: about 15 mm from an ordinary ventricle
_THICK = 2  # An axis this many times coarser than the middle one has no neighbours.


def _thin_axes(head: Head) -> Array:
    return np.asarray(np.eye(3, dtype=np.intp)[head.spacing < _THICK * np.median(head.spacing)])


def _read(head: Head, indices: Array, shifts: Array) -> tuple[Array, Array]:
    """Scaled values, (channels, shifts, count), and which of them are measured."""
    last = np.array(head.channels.shape[1:])[:, None] - 1
    around = head.channels[:, *np.clip(indices + shifts[:, :, None], 0, last).swapaxes(0, 1)]
    known = measured(around, head.fill)
    return np.where(known, head.ranges.scaled(around), np.float32(0)), known


def sharpness(head: Head, indices: Array) -> float:
    """How the mean squared step grows from 1 voxel to 2, against from 2 to 3.

    It is about 1.2 where borders are a voxel wide, and 0.8 in smooth scans. Noise cancels out.
    """
    axes = _thin_axes(head)
    around, known = _read(head, indices[:, ::2], np.vstack([lag * axes for lag in range(4)]))
    lines = around[0].reshape(4, -1)[:, known.reshape(4, -1).all(axis=0)]
    first, second, third = np.square(lines[1:] - lines[0]).sum(axis=1, dtype=float)
    return float((second - first) / (third - second)) if first < second < third else 1.0


@dataclass(frozen=True)
class HeadProbes:
    """Values are in the units of `Head.ranges`."""

    indices: Array  # (3, count)
    placed: Array  # where the affine puts them in the atlas
    clear: Array  # whether no ventricle reaches there, however wide
    values: Array  # (channels, count): half a voxel's own, and half its neighbours'
    known: Array  # whether a voxel is measured
    roughness: Array  # the sum of the squared steps to its neighbours

    @classmethod
    def of(cls, head: Head, affine: Array, points: Array) -> HeadProbes:
        """At the voxels that `affine` takes nearest to some points of the atlas."""
        last = np.array(head.channels.shape[1:])[:, None] - 1
        indices = np.rint(transformed(np.linalg.inv(affine), points)).astype(np.intp)
        indices = indices[:, ((indices >= 0) & (indices <= last)).all(axis=0)]
        axes = _thin_axes(head)
        around, known = _read(head, indices, np.vstack([np.zeros((1, 3), np.intp), axes, -axes]))
        own, others = around[:, 0], around[:, 1:]
        roughness = np.square(others - own[:, None]).sum(axis=(0, 1))
        placed = transformed(affine, indices)
        clear = sample(atlas.load().near_ventricles, atlas.folded(placed))[0] < _CLEAR
        return cls(indices, placed, clear, (own + others.mean(axis=1)) / 2, known[0], roughness)
