"""Teaching and objects against their peers: python teaching.py DATA

DATA has `scribbles` and `cells` with NAME_image.tif and NAME_truth.tif, and `nuclei2d` with
NAME_image.png and NAME_labels.tif. The peer is ilastik's method: a forest of 100 trees on
scikit-image's multi-scale features.
"""

import sys
from pathlib import Path

import numpy as np
import tifffile
from common import dice, heading, line, once, seconds
from scipy import ndimage
from skimage import feature, morphology, segmentation
from sklearn.ensemble import RandomForestClassifier

import napari_fcm as fcm
from napari_fcm.analysis.phantoms import patches

SEEDS = range(3)
DABS, DAB = 12, 20  # for each class: squares of that edge, in which its middle line is painted


def pictures(folder):
    for path in sorted(folder.glob("*_image.tif")):
        name = path.name.removesuffix("_image.tif")
        yield name, tifffile.imread(path), tifffile.imread(folder / f"{name}_truth.tif")


def painted(truth, seed):
    examples, rng = np.zeros_like(truth), np.random.default_rng(seed)
    for label in range(1, truth.max() + 1):
        middle, dabs = morphology.medial_axis(truth == label, rng=0), np.zeros(truth.shape, bool)
        middle &= (depth := ndimage.distance_transform_edt(truth == label)) >= min(2, depth.max())
        dabs.flat[rng.choice(np.flatnonzero(middle), DABS)] = True
        examples[middle & ndimage.maximum_filter(dabs, DAB)] = label
    return examples


def layout(image):
    return {"channel_axis": -1 if image.shape[-1] == 3 else None}


def ours(images, examples, targets):
    model = fcm.learn(images, examples, **layout(images[0]))
    return [fcm.segment(each, model=model, **layout(each)).labels for each in targets]


def forest(images, examples, targets):
    unique = {id(each): each for each in (*images, *targets)}
    known = {k: feature.multiscale_basic_features(v, **layout(v)) for k, v in unique.items()}
    rows = [known[id(image)][marks > 0] for image, marks in zip(images, examples, strict=True)]
    trees = RandomForestClassifier(n_jobs=-1, random_state=0)
    trees.fit(np.vstack(rows), np.hstack([marks[marks > 0] for marks in examples]))
    stacks = (known[id(each)] for each in targets)
    return [
        trees.predict(each.reshape(-1, each.shape[-1])).reshape(each.shape[:-1]) for each in stacks
    ]


def mean_dice(labels, truth, scored):
    return np.mean([dice((labels == k) & scored, (truth == k) & scored) for k in np.unique(truth)])


def accuracy(data):
    heading("Dice", "napari-fcm", "Forest")
    for name, image, truth in pictures(data / "scribbles"):
        scores = [
            [mean_dice(f([image], [marks], [image])[0], truth, marks == 0) for f in (ours, forest)]
            for marks in (painted(truth, seed) for seed in SEEDS)
        ]
        line(name, *(f"{each:.2f}" for each in np.mean(scores, axis=0)))
    _, images, truths = zip(*pictures(data / "cells"), strict=True)
    scores = []
    for first in range(0, len(images), 2):
        marks = [painted(truth, 0) for truth in truths[first : first + 2]]
        for teach in (ours, forest):
            found = teach(list(images[first : first + 2]), marks, images)
            others = (k for k in range(len(images)) if k // 2 != first // 2)
            scores.append(np.mean([mean_dice(found[k], truths[k], True) for k in others]))
    line("Other cells, from two", *(f"{np.mean(scores[k::2]):.2f}" for k in (0, 1)))


def speed():
    heading("Whole call", "Seconds", "Times the forest's speed")
    for shape, channels in (((1500, 1500), 3), ((128, 128, 128), 1)):
        truth = patches(shape).truth
        noise = np.random.default_rng(0).normal(size=(*shape, channels))
        image = (truth[..., None] + noise).astype(np.float32).squeeze()
        examples = truth * (np.random.default_rng(1).random(shape) < 0.002)
        own = seconds(lambda i=image, e=examples: fcm.segment(i, examples=e, **layout(i)))
        peer = once(lambda i=image, e=examples: forest([i], [e], [i]))
        line(image.shape, f"{own:.2f}", f"{peer / own:.0f}")


def watershed(mask, _):
    depth, parts = (
        ndimage.gaussian_filter(ndimage.distance_transform_edt(mask), 1),
        ndimage.label(mask)[0],
    )
    apart = round(0.8 * np.median(ndimage.maximum(depth, parts, range(1, parts.max() + 1))))
    peaks = feature.peak_local_max(depth, max(apart, 2), labels=parts, exclude_border=False)
    markers = np.zeros(mask.shape, int)
    markers[*peaks.T] = np.arange(len(peaks)) + 1
    return segmentation.watershed(-depth, markers, mask=mask)


def f1(found, truth):
    """Two objects match if they share more than half of their union."""
    (ours, theirs), shared = np.unique([found.ravel(), truth.ravel()], axis=1, return_counts=True)
    union = np.bincount(found.ravel())[ours] + np.bincount(truth.ravel())[theirs] - shared
    matches = np.count_nonzero((ours > 0) & (theirs > 0) & (2 * shared > union))
    return 2 * matches / sum(len(np.unique(each[each > 0])) for each in (found, truth))


def objects(data):
    heading("Object F1", "Nuclei", "`objects`", "Distance watershed")
    for path in sorted((data / "nuclei2d").glob("*_image.png")):
        channels, name = fcm.read(path).inputs().channels, path.name.removesuffix("_image.png")
        image = channels[0] if len(channels) == 1 else -channels.mean(axis=0)  # A stain is dark.
        truth = tifffile.imread(path.with_name(f"{name}_labels.tif"))
        mask = fcm.segment(image, preset="fluorescence").labels == 2
        line(
            name,
            truth.max(),
            *(f"{f1(f(mask, image), truth):.2f}" for f in (fcm.objects, watershed)),
        )


if __name__ == "__main__":
    accuracy(Path(sys.argv[1]))
    speed()
    objects(Path(sys.argv[1]))
