"""Optional steps before a fit. They are measured once, so that blocks of an image agree."""

import math
from dataclasses import dataclass, replace

import numpy as np

from napari_fcm.analysis import texture
from napari_fcm.analysis.contrast import LocalContrast
from napari_fcm.analysis.smoothing import blurred, extended, gaussian, per_axis, steepness
from napari_fcm.core.conditioning.polynomial import Positions
from napari_fcm.core.conditioning.scaling import Scaling
from napari_fcm.core.errors import InputError
from napari_fcm.core.filters import local_median
from napari_fcm.core.settings import Settings
from napari_fcm.core.threads import parallel_map, voxel_by_voxel
from napari_fcm.core.types import Array
from napari_fcm.core.voxels import Voxels, pack, sample_ranks, unpack

_RANKS = np.linspace(0, 1, 257)
_BILATERAL_RANGE = 0.1
_PLAIN = Settings()
_STEPS = ("color", "filter", "equalize", "local_contrast", "edges", "texture")


def is_needed(settings: Settings) -> bool:
    return any(getattr(settings, name) != getattr(_PLAIN, name) for name in _STEPS)


def keeps_units(settings: Settings) -> bool:
    """Whether the prepared channels are still the image's, in its units."""
    return not is_needed(settings.model_copy(update={"filter": "none"}))


def _in_colour_space(rgb: Array, space: str) -> Array:
    from skimage import color

    rgb = np.clip(rgb, 0, 1, dtype=np.float32)
    if space == "hsv":
        hue, saturation, value = color.rgb2hsv(rgb, channel_axis=0)
        # Hue is an angle, and means little in dull colours: the cone gives true distances.
        chroma, angle = saturation * value, 2 * np.pi * hue
        return np.array([value, chroma * np.cos(angle), chroma * np.sin(angle)])
    lab: Array = color.rgb2lab(rgb, channel_axis=0)
    return lab if space == "lab" else lab[:1]


def _bilateral(image: Array, sigma: float) -> Array:
    from skimage.restoration import denoise_bilateral

    def smooth(plane: Array) -> Array:
        # The library scales its table of weights to the plane's maximum, and needs no negatives.
        lifted = np.clip(plane, -1, 2) + 1
        filtered = denoise_bilateral(
            lifted, sigma_color=_BILATERAL_RANGE, sigma_spatial=sigma, mode="edge"
        )
        return np.asarray(filtered - 1).reshape(plane.shape)

    return np.array(parallel_map(smooth, list(image)))


@dataclass(frozen=True)
class Preparation:
    """The measurements that the steps need. `run` takes those that are still missing."""

    settings: Settings
    white: float | None = None
    scaling: Scaling | None = None
    quantiles: Array | None = None
    contrasts: tuple[LocalContrast, ...] = ()

    @property
    def found_nothing(self) -> bool:
        return bool(self.contrasts) and all(each.is_empty for each in self.contrasts)

    @property
    def reach(self) -> int:
        """How many voxels around a block the steps read."""
        settings = self.settings
        return (
            (math.ceil(6 * settings.filter_size) if settings.filter != "none" else 0)
            + max((contrast.reach for contrast in self.contrasts), default=0)
            + (7 * settings.texture_size if settings.texture != "none" else 6 * settings.edges)
        )

    def run(self, raw: Voxels, positions: Positions) -> tuple[Preparation, Voxels]:
        settings, known, values = self.settings, self, raw.values
        if not is_needed(settings):
            return self, raw
        if settings.color != "rgb":
            if len(values) not in (3, 4):
                raise InputError(
                    f"The {settings.color} colour space needs red, green and blue, but the image "
                    f"has {len(values)} channel(s). Set color to rgb, or give channel_axis."
                )
            white = known.white or float(Scaling.measure(values[:3]).highest.max()) or 1
            known = replace(known, white=white)
            values = voxel_by_voxel(
                lambda rgb: _in_colour_space(rgb / white, settings.color), values[:3]
            )
        scaling = known.scaling or Scaling.measure(values)
        known = replace(known, scaling=scaling)
        voxels = raw.holding(scaling.scaled(values))
        voxels = voxels.holding(self._filtered(voxels))
        if settings.equalize:
            known, voxels = known._equalised(voxels)
        if settings.local_contrast:
            known, voxels = known._contrasted(voxels, positions)
        values = voxels.values
        if not (settings.equalize or settings.local_contrast):
            values = scaling.unscaled(values)
        extras = self._extra_channels(voxels)
        return known, raw.holding(np.vstack([values, *extras]) if extras else values)

    def _filtered(self, voxels: Voxels) -> Array:
        kind, size, mask = self.settings.filter, self.settings.filter_size, voxels.mask
        if kind == "none":
            return voxels.values
        if kind == "median":
            return local_median(voxels, max(1, round(size)))
        sigma = per_axis(size, voxels.neighbourhood)
        images = unpack(voxels.values, mask)
        if kind == "gaussian":
            return pack([gaussian(image, mask, sigma) for image in images], mask)
        return pack([_bilateral(extended(image, mask, sigma, 0.5), size) for image in images], mask)

    def _equalised(self, voxels: Voxels) -> tuple[Preparation, Voxels]:
        quantiles = self.quantiles
        if quantiles is None:
            sample = voxels.values[:, sample_ranks(voxels.count, 1 << 18)]
            quantiles = np.quantile(sample, _RANKS, axis=1).T

        def ranks(rows: Array) -> Array:
            pairs = zip(rows, quantiles, strict=True)
            return np.array([np.interp(*pair, _RANKS) for pair in pairs], np.float32)

        ranked = voxels.holding(voxel_by_voxel(ranks, voxels.values))
        return replace(self, quantiles=quantiles), ranked

    def _contrasted(self, voxels: Voxels, positions: Positions) -> tuple[Preparation, Voxels]:
        where = (voxels.mask, voxels.neighbourhood, positions)
        images = list(unpack(voxels.values, voxels.mask))
        contrasts = self.contrasts or tuple(
            parallel_map(lambda image: LocalContrast.measure(image, *where), images)
        )
        scaled = [each.apply(image, *where) for each, image in zip(contrasts, images, strict=True)]
        return replace(self, contrasts=contrasts), voxels.holding(pack(scaled, voxels.mask))

    def _extra_channels(self, voxels: Voxels) -> list[Array]:
        settings, mask, neighbourhood = self.settings, voxels.mask, voxels.neighbourhood
        if not settings.edges and settings.texture == "none":
            return []
        reach = per_axis(settings.texture_size if settings.texture != "none" else 1, neighbourhood)
        image = extended(unpack(voxels.values[:1], mask)[0], mask, reach, 0.5)
        extras: list[Array] = []
        if settings.edges:
            smooth = blurred(image, per_axis(1, neighbourhood), truncate=4)
            extras.append(np.sqrt(steepness(smooth, neighbourhood)))
        if settings.texture != "none":
            measure = texture.gabor if settings.texture == "gabor" else texture.cooccurrence
            extras += measure(image, settings.texture_size)
        return [pack([extra], mask) for extra in extras]
