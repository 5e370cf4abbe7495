"""Fitting the atlas to a head: placement, then appearance and warp in turns."""

import math
import threading
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from isal.isal_zlib import crc32

from napari_fcm.core.conditioning.polynomial import Basis
from napari_fcm.core.kernels.compiler import COMPILING, is_compiled
from napari_fcm.core.types import Array, Job, Progress
from napari_fcm.core.voxels import sample_ranks
from napari_fcm.priors import appearance, kernels, verdict
from napari_fcm.priors import atlas as atlases
from napari_fcm.priors.alignment import Aligned, template, zone
from napari_fcm.priors.anatomy import Anatomy
from napari_fcm.priors.atlas import BOX_ORIGIN, VOXEL_MM, folded
from napari_fcm.priors.head import Head
from napari_fcm.priors.maps import sample, stretch
from napari_fcm.priors.placement import place
from napari_fcm.priors.probes import HeadProbes, sharpness
from napari_fcm.priors.structures import OTHER, TISSUE_OF
from napari_fcm.priors.warp import Stage, Warp

GAIN_DEGREE = 5
_PROBES, _FEWEST_PROBES = 36_000, 500
_DEEP_INSIDE = 0.01  # the prior of what is no brain
_MAYBE_BRAIN = 0.2  # The gain's box reaches as far as this prior.
# Each has the rounds of appearance before it, and the blur of its template in atlas voxels.
_STAGES = (
    (5, 0.9, Stage(block=2, steps=16, window=1.2, stiffness=0.4, damping=0.2)),
    (2, 0.0, Stage(block=1, steps=4, window=1.5, stiffness=0.7, damping=0.75)),
    (2, 0.0, Stage(block=1, steps=4, window=1.2, stiffness=0.6, damping=0.75)),
)
_LAST_ROUNDS = 3
_WHOLLY = 0.9  # of a block is measured, where it counts towards the fit
_THINNEST = 8  # voxels along an axis
_MOST_VOXELS = 1 << 26  # A larger image is registered at every few voxels.
_REMEMBERED = 4  # Each takes 5 MB.

_recent: OrderedDict[tuple[Any, ...], Anatomy] = OrderedDict()
_recent_lock = threading.Lock()


class Unsuited(Exception):
    """Why the atlas does not suit an image, as a clause."""


def _priors(probes: HeadProbes, warp: Warp) -> Array:
    priors = atlases.load().at(probes.placed + warp.displacement(probes.placed))
    if np.count_nonzero(appearance.within_skull(probes, priors)) < _FEWEST_PROBES:
        raise Unsuited("the image has too little of a brain's shape")
    return priors


def _fitted(channels: Array, spacing: Sequence[float]) -> Job[Anatomy]:
    compiled = is_compiled(kernels.pulls)
    yield Progress("Placing the atlas" if compiled else COMPILING)
    if (head := Head.of(channels, spacing)) is None:
        raise Unsuited("the image is almost blank")
    affine, warp, near = place(head, atlases.load()), Warp.none(BOX_ORIGIN), zone()
    probes = HeadProbes.of(head, affine, near.points[:, sample_ranks(len(near.flat), _PROBES)])
    priors = _priors(probes, warp)
    brain = probes.indices[:, priors[TISSUE_OF < OTHER].sum(axis=0) > _MAYBE_BRAIN]
    basis = Basis.along([np.arange(axis.min(), axis.max() + 1) for axis in brain], GAIN_DEGREE)
    terms = basis.at([np.arange(size) for size in channels.shape[1:]], probes.indices)

    aligned, looks = Aligned(head, affine), None
    weights = aligned.weights()
    for done, (rounds, blur, stage) in enumerate(_STAGES):
        yield Progress("Fitting the atlas" if compiled else COMPILING, done, len(_STAGES))
        looks = appearance.estimate(probes, priors, (terms, basis.degrees), looks, rounds)
        corrected = aligned.corrected(basis, looks)
        expected, variance = template(looks, blur)
        warp = warp.refined(near.in_box(corrected), weights, expected, variance, stage)
        priors = _priors(probes, warp)
    yield Progress("Finding the brain")
    looks = appearance.estimate(probes, priors, (terms, basis.degrees), looks, _LAST_ROUNDS)
    warped = folded(near.points + warp.displacement(near.points))
    mask = aligned.brain(corrected, looks, warped)

    sharp = sharpness(
        head, probes.indices[:, priors[TISSUE_OF == OTHER].sum(axis=0) < _DEEP_INSIDE]
    )
    linear = affine[:3, :3] * VOXEL_MM / head.spacing
    fit = verdict.fit_of(
        corrected[1:], sample(expected[1:], warped), aligned.seen & (aligned.known > _WHOLLY)
    )
    covered = float((near.tissue * aligned.seen * aligned.known).sum() / near.tissue.sum())
    flaw = verdict.flaw(fit, covered, linear, looks, head.ranges)
    upright = verdict.is_upright(linear)
    return Anatomy(
        affine, warp, looks, basis, head.ranges, head.fill, mask, sharp, fit, flaw, upright
    )


def _checksum(channels: Array) -> tuple[Any, ...]:
    order = np.argsort([-abs(stride) for stride in channels.strides[1:]], kind="stable").tolist()
    sums = (
        crc32(np.ascontiguousarray(each.transpose(order)).view(np.uint8).data) for each in channels
    )
    return channels.shape, channels.dtype, *order, *sums


def forget() -> None:
    """Drop the registrations that are remembered."""
    with _recent_lock:
        _recent.clear()


def register(channels: Any, spacing: Sequence[float]) -> Job[Anatomy]:
    """Fit the atlas to an image of shape (channels, z, y, x), which may be lazy.

    No setting and no mask has a say in it, so the last few are remembered by the image's content.
    """
    if min(channels.shape[1:]) < _THINNEST:
        raise Unsuited("the image is a single slice or a thin slab")
    stride = math.ceil((channels[0].size / _MOST_VOXELS) ** (1 / 3))
    channels = np.asarray(channels[:, ::stride, ::stride, ::stride])
    key = (*_checksum(channels), stride, *spacing)
    with _recent_lock:
        anatomy = _recent.pop(key, None)
    if anatomy is None:
        anatomy = yield from _fitted(channels, [step * stride for step in spacing])
        spans = tuple((low * stride, high * stride) for low, high in anatomy.basis.spans)
        anatomy = replace(
            anatomy,
            affine=anatomy.affine @ stretch(1 / stride),
            basis=replace(anatomy.basis, spans=spans),
        )
    with _recent_lock:
        _recent[key] = anatomy
        while len(_recent) > _REMEMBERED:
            _recent.popitem(last=False)
    return anatomy
