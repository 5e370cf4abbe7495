"""Outlines and filling against a seeded watershed: python outlining.py FOLDER NAME[:LABEL] ...

FOLDER has NAME_image and NAME_truth as NIfTI. A simulated user strokes the middle of the object's
largest slice, and then each time the middle of the largest error's.
"""

import sys
from pathlib import Path

import numpy as np
from common import dice, heading, line, load, once
from scipy import ndimage
from skimage import filters, morphology, segmentation

import napari_fcm as fcm
from napari_fcm.core.voxels import bounding_box

REPORTED = 1, 5, 10


def biggest(mask):
    parts, count = ndimage.label(mask)
    return (
        parts == 1 + np.argmax(ndimage.sum_labels(mask, parts, range(1, count + 1)))
        if count
        else mask
    )


def middle_line(mask):
    stroke, z = np.zeros_like(mask), np.count_nonzero(mask, axis=(0, 1)).argmax()
    ridge, depth = morphology.medial_axis(biggest(mask[..., z]), return_distance=True, rng=0)
    stroke[..., z] = ridge & (2 * depth >= depth.max())
    return stroke


def watershed(image, inside, outside, spacing):
    """The faces of a box around the strokes count as outside."""
    box = tuple(
        slice(max(at.start - round(40 / step), 0), at.stop + round(40 / step))
        for at, step in zip(bounding_box(inside), spacing, strict=True)
    )
    faces = np.pad(np.zeros(np.subtract(image[box].shape, 2), bool), 1, constant_values=True)
    seeds = np.where(inside[box], 1, 2 * (outside[box] | faces))
    found = np.zeros_like(inside)
    found[box] = (
        segmentation.watershed(filters.sobel(filters.gaussian(image[box] * 1.0)), seeds) == 1
    )
    return found


def by_stroke(outline, image, truth, spacing):
    strokes, scores = [middle_line(truth), np.zeros_like(truth)], []
    for _ in range(REPORTED[-1]):
        found = outline(image, *strokes, spacing)
        scores.append(dice(found, truth))
        errors = [biggest(truth & ~found), biggest(found & ~truth)]
        worse = int(errors[1].sum() > errors[0].sum())
        strokes[worse] = strokes[worse] | middle_line(errors[worse])
    seconds = once(lambda: outline(image, *strokes, spacing))
    return " / ".join(f"{scores[n - 1]:.2f}" for n in REPORTED), f"{seconds:.2f}"


def filling(truth, spacing):
    used = np.flatnonzero(truth.any(axis=(0, 1)))
    drawn = np.isin(np.arange(truth.shape[2]), [*used[::5], used[-1]])
    return dice(fcm.interpolate(truth & drawn, 2, spacing)[..., ~drawn], truth[..., ~drawn])


if __name__ == "__main__":
    heading("Object", "mL", "Outline", "s", "Watershed", "s", "Filling")
    for asked in sys.argv[2:]:
        name, _, label = asked.partition(":")
        (image, spacing), (truth, _) = (
            load(next(Path(sys.argv[1]).glob(f"{name}_{part}.nii*"))) for part in ("image", "truth")
        )
        truth = truth == int(label) if label else truth > 0
        results = (by_stroke(each, image, truth, spacing) for each in (fcm.outline, watershed))
        size = truth.sum() * np.prod(spacing) / 1000
        line(asked, f"{size:.0f}", *next(results), *next(results), f"{filling(truth, spacing):.2f}")
