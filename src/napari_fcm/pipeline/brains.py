"""Whether the atlas suits an image, and the brain mask."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from napari_fcm.analysis.blob import bare_blob
from napari_fcm.analysis.preparation import keeps_units
from napari_fcm.core.checks import as_mask
from napari_fcm.core.errors import InputError
from napari_fcm.core.settings import Settings
from napari_fcm.core.types import Array, Job, finish
from napari_fcm.pipeline.heads import Heads
from napari_fcm.pipeline.inputs import Inputs
from napari_fcm.priors.registration import Unsuited, register
from napari_fcm.priors.structures import TISSUES
from napari_fcm.priors.verdict import LIKE_CT, is_faint

_WITHOUT = "The atlas was not used, as {}. The classes come from brightness alone."
_INSISTED = "The atlas was used on request, although {}. Check the result."
_FAINT = "Grey and white matter hardly differ in this scan, so their border is mostly the atlas's."
_TOO_WIDE = "The mask reaches far beyond the brain, so only the brain within it was segmented."
_WIDEST_MASK = 1.4  # times the brain; a mask of the whole head would make litres of CSF
_NO_HEAD = (
    "No whole human head was found, as {}. If it is one, check the voxel size. To segment by "
    "brightness alone, give a mask or choose another preset."
)
_UNUSABLE = "The atlas cannot be used, as {}. Set atlas to auto or off."


def _obstacle(settings: Settings) -> str | None:
    """Why the atlas cannot give priors under these settings."""
    if settings.n_classes != TISSUES:
        return f"it has {TISSUES} classes and not {settings.n_classes}"
    if not keeps_units(settings):
        return "the preparation replaces the image's own values"
    return None


def _by_head(inputs: Inputs) -> Inputs:
    """The image with a frame per head. Slices that are fitted one by one still make up one."""
    spare = max(sum(size > 1 for size in inputs.shape) - 3, 0)
    times = [axis for axis in inputs.frame_axes if inputs.shape[axis] > 1][:spare]
    return replace(inputs, frame_axes=tuple(times))


def _registered(whole: Inputs, *, insist: bool) -> Job[Heads]:
    anatomies = {}
    for time in whole.frames():
        anatomy = yield from register(whole.view(whole.channels, time), whole.frame_spacing)
        if anatomy.flaw and not insist:
            raise Unsuited(anatomy.flaw)
        anatomies[time] = anatomy
    return Heads(tuple(whole.space_axes), whole.frame_axes, anatomies, (0,) * len(whole.shape))


def _mask(whole: Inputs, heads: Heads | None, flaw: str | None) -> Array:
    mask = np.empty(whole.shape, bool)
    for time in whole.frames():
        channels = whole.view(whole.channels, time)
        found: Array | None
        if heads is not None:
            found = heads.anatomies[time].mask(channels)
        elif flaw == LIKE_CT or (found := bare_blob(channels)) is None:
            raise InputError(_NO_HEAD.format(flaw))
        whole.view(mask, time)[:] = found
    return mask


def _guided(whole: Inputs, heads: Heads) -> tuple[Any, list[str]]:
    """The mask to use with the atlas, and what the user should know."""
    anatomies, mask = heads.anatomies.values(), whole.mask
    notes = [_INSISTED.format(each.flaw) for each in anatomies if each.flaw][:1]
    notes += [_FAINT] * any(is_faint(each.looks) for each in anatomies)
    if mask is None:
        return _mask(whole, heads, None), notes
    in_memory = isinstance(mask, np.ndarray) and isinstance(whole.channels, np.ndarray)
    if in_memory and np.count_nonzero(mask) > _WIDEST_MASK * sum(each.voxels for each in anatomies):
        return as_mask(mask) & _mask(whole, heads, None), [*notes, _TOO_WIDE]
    return mask, notes


def with_anatomy(inputs: Inputs, settings: Settings) -> Job[Inputs]:
    """Register the atlas, if the settings want its priors or its mask."""
    insist, obstacle = settings.atlas == "on", _obstacle(settings)
    if insist and obstacle:
        raise InputError(_UNUSABLE.format(obstacle))
    wants_mask = inputs.mask is None and settings.auto_mask == "brain"
    wants_priors = settings.atlas != "off" and not inputs.notes and inputs.heads is None
    whole, heads, flaw = _by_head(inputs), None, None
    if wants_mask or (wants_priors and not obstacle):
        try:
            heads = yield from _registered(whole, insist=insist)
        except Unsuited as error:
            if insist:
                raise InputError(_UNUSABLE.format(error)) from None
            flaw = str(error)
    if heads is not None and wants_priors and not obstacle:
        mask, notes = _guided(whole, heads)
        return replace(inputs, mask=mask, heads=heads, notes=tuple(notes))
    if wants_mask:
        inputs = replace(inputs, mask=_mask(whole, heads, flaw))
    return replace(inputs, notes=(_WITHOUT.format(flaw or obstacle),)) if wants_priors else inputs


def brain_mask(image: Any, spacing: float | Sequence[float] | None = None) -> Array:
    """Find the brain, with the CSF around it, in an MRI of a human head in any contrast.

    Parameters
    ----------
    image : 3D array, or what `read` returns
    spacing : float or sequence of float, optional
        The voxel's size along each axis, in any metric unit.

    Returns
    -------
    mask : bool array of the image's shape

    Raises
    ------
    InputError
        If the image is neither a head nor something that was stripped already.
    """
    inputs = Inputs.of(image, spacing=spacing).loaded()
    return np.asarray(finish(with_anatomy(inputs, Settings(auto_mask="brain"))).mask)
