"""A learned model, set to one image's exposure and voxel size. It labels any box of that image."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from napari_fcm.analysis import cleanup
from napari_fcm.analysis.preparation import is_needed
from napari_fcm.analysis.smoothing import extended
from napari_fcm.analysis.volumes import MILLIMETRES
from napari_fcm.core.errors import InputError
from napari_fcm.core.fitting import Cache
from napari_fcm.core.lessons import TEXTURES, Learned, Lesson
from napari_fcm.core.memory import require_memory
from napari_fcm.core.resampling import Taps, mixed, tent
from napari_fcm.core.settings import Settings
from napari_fcm.core.threads import voxel_by_voxel
from napari_fcm.core.tiling import Block, Box
from napari_fcm.core.types import Array, Job, Progress
from napari_fcm.core.voxels import pack, unpack
from napari_fcm.pipeline.corrections import clean, dense
from napari_fcm.pipeline.inputs import Inputs
from napari_fcm.pipeline.volume import Volume
from napari_fcm.priors.looks import edges
from napari_fcm.priors.looks.pyramid import Pyramid, Scales

_FARTHEST = 30  # in ranges of the image; a hot pixel must not light up its surroundings
_FILL = 2  # the sigma, in voxels, by which the image is continued past its mask
_WIDTH = 0.7  # of a tent that blurs as a larger pixel does, in its size
_SAME_SIZE, _MOST_ZOOM = 0.05, 16
_BYTES_PER_CHANNEL, _BYTES_PER_CLASS = 24, 8  # at each cell
_ODDS_PER_BALANCE = 50
_UNUSED = "The examples taught a model, which uses neither the preparation nor the bias field."


def zoom_of(inputs: Inputs, spacing: Sequence[float], unit: str | None, *, sized: bool) -> Array:
    """How many of an image's voxels span one of a model's, along the three axes of a frame."""
    count = len(spacing)
    if len(inputs.space_axes) < count:
        raise InputError(
            f"The model was taught in {count}D, but this image has {len(inputs.space_axes)} axes "
            "of space. Teach it on such an image."
        )
    zoom, theirs = np.ones(3), inputs.frame_spacing[-count:]
    if sized and inputs.sized:
        zoom[-count:] = np.divide(spacing, theirs)
        zoom[-count:] *= MILLIMETRES[unit] / MILLIMETRES[inputs.unit] if unit and inputs.unit else 1
    if (factor := float(np.maximum(zoom, 1 / zoom).max())) > _MOST_ZOOM:
        raise InputError(
            f"This image's voxel size differs {factor:.3g} times from the model's, and the limit "
            f"is {_MOST_ZOOM}. Check both, or teach at this size."
        )
    return np.where(np.abs(np.log(zoom)) < _SAME_SIZE, 1, zoom)


def scales_of(spacing: Sequence[float], levels: int) -> Scales:
    steps = (math.inf, math.inf, *(step / min(spacing) for step in spacing))
    return Scales(steps[-3:], levels)


@dataclass(frozen=True)
class Lens:
    """How an image becomes what features are taken of: other channels, on a grid of cells."""

    origin: Array
    mixing: Array
    zoom: Array  # voxels per cell
    scales: Scales

    def values(self, packed: Array) -> Array:
        def mix(piece: Array) -> Array:
            shifted = piece - self.origin[:, None]
            rows = np.einsum("kc,cn->kn", self.mixing, shifted)
            return np.asarray(rows.clip(-_FARTHEST, _FARTHEST, out=rows), np.float32)

        return voxel_by_voxel(mix, packed)

    def halo(self, cells: Array) -> list[int]:
        """The voxels that the features of so many cells around a voxel depend on."""
        voxels = np.ceil((self.scales.reach + cells + 2) * self.zoom) + 3 * _FILL + 2
        return list((voxels * self.scales.used).astype(int).tolist())

    def spans(self, volume: Volume) -> list[range]:
        """The cells that cover a volume. Those of every part of an image lie on one grid."""
        coarsest = self.scales.cells(self.scales.count - 1)
        return [
            range(int(at[0] / zoom) // size * size, math.ceil((at[-1] + 1) / zoom))
            for at, zoom, size in zip(volume.positions, self.zoom, coarsest, strict=True)
        ]

    def cells_at(self, volume: Volume, voxels: Sequence[Array]) -> list[Array]:
        """Where, with fractions, indices along each of a volume's axes lie among its cells."""
        axes = zip(voxels, volume.positions, self.zoom, self.spans(volume), strict=True)
        return [(own + at[0] + 0.5) / zoom - 0.5 - span.start for own, at, zoom, span in axes]

    def image(self, volume: Volume) -> tuple[Array, Array]:
        """The cells' channels, and the volume's mask. Nothing outside that has any effect."""
        raw = volume.voxels()
        if not raw.count:
            return np.zeros((len(self.mixing), *map(len, self.spans(volume))), np.float32), raw.mask
        image = unpack(self.values(raw.values), raw.mask)
        if raw.count < raw.mask.size:
            for row in image:
                row[:] = extended(row, raw.mask, _FILL * self.scales.used, 0)
        taps: list[Taps | None] = [
            None
            if (zoom, span.start) == (1, at[0])
            else tent((np.array(span) + 0.5) * zoom - 0.5 - at[0], max(_WIDTH * zoom, 1))
            for at, zoom, span in zip(volume.positions, self.zoom, self.spans(volume), strict=True)
        ]
        return mixed(image, taps), raw.mask

    def pyramid(self, image: Array) -> Pyramid:
        return Pyramid(image, self.scales, TEXTURES)


@dataclass(frozen=True)
class TaughtModel:
    """It stands wherever a fitted `Model` does."""

    settings: Settings
    learned: Learned
    gain: Array  # of each channel, from the model's exposure to the image's
    offset: Array
    zoom: Array
    regrained: Array | float = 1  # the factor on each feature that undoes the effect of the zoom

    objectives = ()
    converged = True

    @property
    def n_rows(self) -> int:
        """Of the memberships. A hand-drawn class that was taught has one too."""
        return max(self.settings.n_classes, self.learned.labels[-1])

    @cached_property
    def lens(self) -> Lens:
        learned = self.learned
        return Lens(
            self.gain * learned.origin + self.offset,
            learned.mixing / self.gain,
            self.zoom,
            scales_of(learned.spacing, learned.levels),
        )

    def with_settings(self, settings: Settings) -> TaughtModel:
        return replace(self, settings=settings)

    @property
    def centres(self) -> Array:
        """The examples' means. A class without any has the image's middle."""
        centres = np.tile(self.learned.origin, (self.n_rows, 1))
        centres[np.subtract(self.learned.labels, 1)] = self.learned.centres
        return np.asarray(self.gain * centres + self.offset)

    @property
    def warnings(self) -> list[str]:
        return [_UNUSED] * (is_needed(self.settings) or self.settings.bias)

    @property
    def lesson(self) -> Lesson:
        return Lesson(model=self.learned)

    def on(self, volume: Volume) -> Job[tuple[TaughtModel, None]]:
        """As `Model.on`. There is nothing to measure on a frame."""
        yield Progress("Labelling")
        return self, None

    @property
    def _cleanup_reach(self) -> int:
        return sum(map(cleanup.reach, self.settings.cleanup))

    def with_halo(self, volume: Volume, box: Sequence[slice], most: int = 0) -> tuple[Volume, Box]:
        """The part of a volume that a box's labels depend on, and the box within that part."""
        halo = np.add(self.lens.halo(edges.reach(self.lens.scales)), self._cleanup_reach)
        block = Block.around(box, halo.tolist())
        return volume.part(block.with_halo), block.within

    def _probabilities(self, volume: Volume, box: Box) -> Job[tuple[Array, Array]]:
        """Of the learned classes in a box, and the mask there."""
        lens, learned = self.lens, self.learned
        per_cell = _BYTES_PER_CHANNEL * len(lens.mixing) + _BYTES_PER_CLASS * len(learned.labels)
        require_memory(
            per_cell * math.prod(map(len, lens.spans(volume))),
            "At the model's voxel size, this image",
            "Check its voxel size, or store it as OME-Zarr.",
        )
        yield Progress("Measuring features")
        image, mask = lens.image(volume)
        places = lens.cells_at(volume, [np.arange(at.start, at.stop) for at in box])
        taps = [tent(at, max(_WIDTH / zoom, 1)) for at, zoom in zip(places, lens.zoom, strict=True)]
        cells = tuple(
            slice(max(int(index.min() - far), 0), min(int(index.max() + far) + 1, size))
            for (index, _), far, size in zip(
                taps, edges.reach(lens.scales), image.shape[1:], strict=True
            )
        )
        pyramid = lens.pyramid(image)
        yield Progress("Labelling")
        hidden = np.multiply(learned.hidden, self.regrained)
        network = hidden, learned.hidden_biases, learned.outputs, learned.output_biases
        shares = pyramid.probabilities(cells, *(np.array(each, np.float32) for each in network))
        del pyramid
        shares = edges.followed(shares, image[:, *cells], lens.scales, learned.edge)
        back = [
            None if zoom == 1 and len(index) == at.stop - at.start else (index - at.start, weights)
            for (index, weights), at, zoom in zip(taps, cells, lens.zoom, strict=True)
        ]
        return mixed(shares, back), mask[box]

    def _memberships(self, shares: Array) -> Array:
        """FCM's, where a class costs the inverse of its probability."""
        settings, rows = self.settings, np.subtract(self.learned.labels, 1)
        if any(settings.balance) or settings.m != 2:
            balance = np.pad(settings.balance, (0, self.n_rows - len(settings.balance)))[rows]
            bonus = (np.log(_ODDS_PER_BALANCE) * balance[:, None]).astype(np.float32)

            def reweighted(piece: Array) -> Array:
                scores = (np.log(piece + 1e-30) + bonus) / (settings.m - 1)
                odds = np.exp(scores - scores.max(axis=0))
                return np.asarray(odds / odds.sum(axis=0))

            shares = voxel_by_voxel(reweighted, shares) if shares.size else shares
        if len(rows) == self.n_rows:
            return shares
        u = np.zeros((self.n_rows, shares.shape[1]), np.float32)
        u[rows] = shares
        return u

    def label(
        self, volume: Volume, box: Box | None = None, cache: Cache | None = None
    ) -> Job[tuple[Array, Array]]:
        """The labels and memberships of a volume, or of a box whose halo is the rest of it."""
        block = Block.around(box or [slice(0, n) for n in volume.shape], [self._cleanup_reach] * 3)
        wide = tuple(
            slice(*at.indices(n)[:2]) for at, n in zip(block.with_halo, volume.shape, strict=True)
        )
        shares, mask = yield from self._probabilities(volume, wide)
        packed = shares.reshape(len(shares), -1) if mask.all() else pack(shares, mask)
        labels, memberships = dense(self._memberships(packed), mask, self.settings)
        clean(labels, memberships, self.settings, volume.neighbourhood, box and block.within)
        return labels[block.within], memberships[:, *block.within]
