"""The affine that lays the atlas over a head, in any contrast and any orientation.

It maximises the sum of log Σ p(group) L(value | group). L is a histogram for each group of
structures, and is estimated along the way. The fill has a bin of its own.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from napari_fcm.core.threads import chunks, parallel_map
from napari_fcm.core.types import Array
from napari_fcm.core.voxels import sample_ranks
from napari_fcm.priors import kernels
from napari_fcm.priors.atlas import CENTRE, VOXEL_MM, Atlas, folded
from napari_fcm.priors.head import Head
from napari_fcm.priors.maps import block_means, blurred, from_blocks, sample, stretch, transformed

BINS = 24
_SOLID = 0.2  # of the range
_AROUND_MM = 8  # of air around the head take part
_AROUND_BRAIN = 0.08  # of `Atlas.nearness`: about 10 mm
_SMALLER = 1.08  # stretches the head, as the atlas sees it
_LEVELLING = 5  # the blur of the local brightness, in blocks
_CROWN_MM = 72  # from the top of a head, or of a bare brain, to the middle of the brain
_PITCHES = np.radians([-25, 0, 25])
_OVERSHOOT = 1.2  # The slopes' outer product overstates the curvature.
_RIGIDITY = 6  # per point, against departures from a scaled rotation
_DAMPING = np.tile([0.3, 0.3, 0.3, 1e-4], 3)  # per point
# Unit changes of a rotation: an even scaling, and a turn about each axis.
_SIMILARITIES = np.array([np.eye(3) / 3**0.5, *np.cross(np.eye(3)[:, None], np.eye(3)) / 2**0.5])
_TASKS = 4


def binned(known: Array, values: Array, top: float) -> Array:
    """Each value's bin, or the fill's, which is 0, where less than half is `known`."""
    bins = (values * np.float32((BINS - 1) / top)).clip(0, BINS - 2).astype(np.intp) + 1
    return np.where(known > 0.5, bins, 0)


def likelihoods_from(counts: Array) -> Array:
    """Histograms, of shape (..., bins, groups), with room for a value that was not seen."""
    counts = counts + 1e-3 * counts.sum(axis=-2, keepdims=True) / BINS + 0.01
    return np.asarray(counts / counts.sum(axis=-2, keepdims=True), np.float32)


def _right_angle_turns() -> Array:
    turns = np.array([
        np.eye(3)[list(order)] * signs
        for order in itertools.permutations(range(3))
        for signs in itertools.product((1, -1), repeat=3)
    ])  # fmt: skip
    return np.asarray(turns[np.linalg.det(turns) > 0])


def _pitched(angle: float) -> Array:
    cosine, sine = np.cos(angle), np.sin(angle)
    return np.array([[cosine, -sine, 0], [sine, cosine, 0], [0, 0, 1]])


def nearest_rotation(linear: Array) -> Array:
    left, _, right = np.linalg.svd(linear)
    return np.asarray(left @ right)


@dataclass(frozen=True)
class _Points:
    places: Array  # (3, count), in mm
    bins: Array

    def some(self, count: int) -> _Points:
        return self.where(sample_ranks(len(self.bins), count))

    def where(self, chosen: Array) -> _Points:
        return _Points(np.ascontiguousarray(self.places[:, chosen]), self.bins[chosen])


def _distortion(affines: Array) -> Array:
    """Projections of the affines' 12 numbers onto what no turn, shift or even scaling changes."""
    rotations = np.pad(nearest_rotation(affines[:, :, :3]), ((0, 0), (0, 0), (0, 1)))
    free = (_SIMILARITIES @ rotations[:, None]).reshape(len(affines), -1, 12)
    return np.asarray(np.diag(np.tile([1.0, 1, 1, 0], 3)) - free.transpose(0, 2, 1) @ free)


def _climb(maps: Array, voxel: float, points: _Points, affines: Array, steps: int) -> Array:
    """Gauss-Newton steps for several (3, 4) affines, from mm to mm. Returns them, best first."""
    starts, count = len(affines), len(points.bins)
    likelihoods = np.ones((starts, BINS, len(maps)), np.float32)
    counts, scores = np.empty_like(likelihoods), np.empty(starts)
    slopes = np.empty((starts, 12, count), np.float32)
    curvatures = np.empty((starts, 12, 12))

    def measure(part: slice) -> None:
        shares = np.empty(len(maps), np.float32)
        for n in range(part.start, part.stop):
            scores[n] = kernels.likelihood_slopes(
                maps, in_voxels[n], points.places, points.bins, likelihoods[n], counts[n],
                slopes[n], shares,
            )  # fmt: skip
        curvatures[part] = np.einsum("sin,sjn->sij", slopes[part], slopes[part])

    for step in range(-1, steps + 1):
        in_voxels, counts[:] = (affines / voxel).astype(np.float32), 0
        parallel_map(measure, chunks(starts, -(-starts // _TASKS)))
        likelihoods = likelihoods_from(counts)
        if not 0 <= step < steps:  # The first pass finds the histograms, and the last the scores.
            continue
        hold = _RIGIDITY * count * _distortion(affines)
        pull = slopes.sum(axis=2, dtype=float) / voxel - (hold @ affines.reshape(-1, 12, 1))[..., 0]
        curvature = curvatures / voxel**2 / _OVERSHOOT + hold + count * np.diag(_DAMPING)
        affines = affines + np.linalg.solve(curvature, pull[..., None]).reshape(-1, 3, 4)
    return np.asarray(affines[np.argsort(-scores, kind="stable")])


def _square(affine: Array) -> Array:
    return np.vstack([affine, [0, 0, 0, 1]])


def _start(turn: Array, solid: Array) -> Array:
    """Hang the atlas from the top of the head, which no neck or shoulder can mislead."""
    turned = np.einsum("ij,jn->in", turn, solid)
    crown = np.quantile(turned[0], 0.002)
    centre = turned[:, turned[0] < crown + 1.5 * _CROWN_MM].mean(axis=1)
    centre[0] = crown + _CROWN_MM
    return np.hstack([turn, (CENTRE * VOXEL_MM - centre)[:, None]])


def _points(head: Head) -> tuple[_Points, Array]:
    """Blocks of about 4 mm in and just around the head, and which of them are solid."""
    factors = np.where(head.spacing * head.factors < 1.5 * VOXEL_MM, 2, 1)
    known, values = block_means(head.blocks[:2], factors.tolist())
    solid = values > _SOLID * np.quantile(values[values > _SOLID * values.max() / 3], 0.98)
    near = blurred(solid[None], _AROUND_MM / (2 * VOXEL_MM))[0] > 0.1
    # Dividing by the local brightness removes most of a bias field, and needs no classes.
    sums, weights = blurred(np.array([values * solid, known * solid]), _LEVELLING)[:, near]
    levelled = values[near] / np.maximum(known[near], 0.5) * weights / np.maximum(sums, 1e-12)
    bins = binned(known[near], levelled, float(np.quantile(levelled[solid[near]], 0.98)))
    to_mm = head.to_millimetres @ head.from_blocks @ from_blocks(factors)
    return _Points(transformed(to_mm, np.array(np.nonzero(near))), bins), solid[near]


def place(head: Head, atlas: Atlas) -> Array:
    """The 4 × 4 affine from the head's voxels to the atlas's."""
    points, solid = _points(head)
    middle = points.places.mean(axis=1, dtype=float)
    points = _Points(points.places - middle[:, None].astype(np.float32), points.bins)
    outline = points.where(solid).some(2000).places

    # Each round keeps fewer starts, and gives them more points and steps.
    coarse, voxel = atlas.coarse_groups, 2 * VOXEL_MM
    affines = np.array([_start(turn, outline) for turn in _right_angle_turns()])
    affines = _climb(coarse, voxel, points.some(800), affines, 8)[:4]
    turns = [_pitched(a) @ turn for turn in nearest_rotation(affines[:, :, :3]) for a in _PITCHES]
    affines = np.array([*affines, *(_start(turn, outline) for turn in turns)])
    affines = _climb(coarse, voxel, points.some(1200), affines, 10)[:2]
    affines = _climb(coarse, voxel, points.some(4000), affines, 8)[:1]
    # Necks, faces and scalps differ too much to have the last word. A thick scalp makes the atlas
    # settle on the skin, so a smaller brain is tried too.
    at = folded(transformed(affines[0] / VOXEL_MM, points.places))
    if (near := sample(atlas.nearness, at)[0] > _AROUND_BRAIN).any():
        points = points.where(near)
    smaller = stretch(_SMALLER, (1 - _SMALLER) * CENTRE * VOXEL_MM) @ _square(affines[0])
    affines = np.array([affines[0], smaller[:3]])
    found = _climb(atlas.groups, VOXEL_MM, points.some(6000), affines, 8)[0]
    return np.asarray(_square(found / VOXEL_MM) @ stretch(1, -middle) @ head.to_millimetres)
