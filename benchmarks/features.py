"""Every feature, through Python, the panel and the shell, on generated inputs. Needs a display.

Arguments choose inputs by name; the default is all. Times are in milliseconds. The peer is one
iteration of scikit-fuzzy on the same input, in the same run.
"""

import argparse
import os
import re
import sys
import tempfile
from functools import partial
from pathlib import Path

import latency
import napari
import numpy as np
import skfuzzy
from common import afresh, heading, line, once, shell, watching_memory
from window import Window

import napari_fcm as fcm
from napari_fcm.analysis import phantoms
from napari_fcm.core.methods import METHODS
from napari_fcm.io.grid import Grid
from napari_fcm.io.scan import Scan

_PEER_VOXELS = 1 << 24
_HUGE = 3e7  # above this, the slowest library steps are left out


def patches(shape, n_classes=3, channels=1, spacing=None):
    phantom = phantoms.patches(shape, n_classes, noise=0, seed=7)
    rng = np.random.default_rng(7)
    levels = [
        np.linspace(0, 1, n_classes),
        *(rng.permutation(n_classes) / n_classes for _ in range(channels - 1)),
    ]
    noise = rng.standard_normal((channels, *shape), np.float32) * np.float32(0.2 / n_classes)
    image = np.array(levels, np.float32)[:, phantom.truth - 1] + noise
    return (
        (image * 150 + 50).clip(0, 255).astype(np.uint8),
        phantom.truth,
        spacing or phantom.spacing,
        {"n_classes": n_classes},
    )


def brain(shape):
    phantom = phantoms.head(shape, seed=7)
    return (
        (phantom.image * (phantom.truth > 0))[None],
        phantom.truth,
        phantom.spacing,
        {"preset": "brain"},
    )


INPUTS = {
    "128²": lambda: patches((128, 128)),
    "4096² RGB": lambda: patches((4096, 4096), channels=3),
    "thin stack": lambda: patches((6, 700, 700), spacing=(5, 0.4, 0.4)),
    "2 classes": lambda: patches((100, 140, 140), 2),
    "10 classes": lambda: patches((100, 140, 140), 10),
    "6 channels": lambda: patches((100, 140, 140), channels=6),
    "brain": lambda: brain((181, 217, 181)),
    "brain × 10": lambda: brain((390, 468, 390)),
}


def in_python(image, truth, spacing, options):
    layout = {"channel_axis": 0, "spacing": spacing, "mask": truth > 0}
    segment = partial(fcm.segment, image, **layout, **options)
    plain = partial(fcm.segment, image, options.get("n_classes"), **layout)
    result, centre = segment(), np.array(truth.shape) // 2
    examples = np.zeros_like(truth)
    examples[centre[0]] = truth[centre[0]]
    slow = truth.size * len(image) > _HUGE
    return {
        "segment": segment,
        **{name: partial(plain, method=name) for name in METHODS},
        "bias": partial(segment, bias=True),
        "mahalanobis": partial(segment, distance="mahalanobis"),
        "every slice": truth.ndim == 3 and partial(segment, frame_axes=1),
        **{f"{kind} start": partial(segment, init=kind) for kind in ("kmeans", "evolution")},
        **{f"{kind} filter": partial(segment, filter=kind) for kind in ("gaussian", "median")},
        "bilateral filter": not slow and partial(segment, filter="bilateral"),
        **{
            name: partial(segment, **{name: True})
            for name in ("equalize", "local_contrast", "edges")
        },
        **{kind: not slow and partial(segment, texture=kind) for kind in ("gabor", "cooccurrence")},
        "Lab": len(image) == 3 and partial(segment, color="lab"),
        "examples": partial(segment, examples=examples),
        "fixes": partial(result.fixed, examples),
        "remove islands": partial(segment, cleanup=[{"action": "remove-islands", "size": 20}]),
        "opening": partial(segment, cleanup=[{"action": "open"}]),
        "apply": partial(result.apply, image, **layout),
        "suggest": partial(fcm.suggest_classes, image, **layout, **options),
        "score": partial(fcm.score, result.labels, truth),
        "volumes": result.volumes,
        "regions": partial(fcm.regions, result.labels, spacing),
        "doubtful regions": partial(fcm.doubtful_regions, result.memberships, spacing),
        "similar_region": partial(
            fcm.similar_region, image, centre, 10 * min(spacing), spacing, channel_axis=0
        ),
    }


def in_shell(folder, image, truth, spacing, options):
    like = Scan(None, Grid("ZYX"[-truth.ndim :], truth.shape, spacing, "mm"))
    suffix = ".nii.gz" if "preset" in options else ".tif"
    scan, reference = folder / f"scan{suffix}", folder / f"truth{suffix}"
    fcm.write(scan, image[0] if len(image) == 1 else image, like)
    fcm.write(reference, truth, like)
    flags = (
        ["--preset", options["preset"]]
        if "preset" in options
        else ["--classes", options["n_classes"]]
    )
    return {
        "shell segment": lambda: shell(
            "segment", scan, *flags, "--out", tempfile.mkdtemp(dir=folder)
        ),
        "shell score": partial(shell, "score", reference, reference),
        "shell compare": partial(shell, "compare", scan, *flags, "--methods", "fcm,adaptive"),
    }


def in_panel(window, folder, image, truth, spacing, options):
    viewer, panel = window.viewer, window.panel
    viewer.layers.clear()
    layers = [viewer.add_image(channel, scale=spacing, rgb=False) for channel in image[::-1]]
    panel.sources.extras.ticked = layers[:-1]
    window.set(**{"preset": "general", **options})
    window.segment()
    panel.saving.folder.value = folder / "saved"

    def preview():
        panel.previewer.checkbox.value = True
        window.settle()
        panel.previewer.checkbox.value = False

    preview()  # adds its layer
    buttons = ("Segment", "Learn from this slice", "Measure", "Save")
    return {
        **{f"panel {text}": partial(window.click, text) for text in buttons},
        "panel Preview": preview,
    }


def best(action):
    """Repeat all but the slowest, so that loading a kernel or a hiccup does not count."""
    first = afresh(action)
    return min([first, *(afresh(action) for _ in range(3 if first < 0.1 else int(first < 5)))])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", nargs="*", help=", ".join(INPUTS))
    parser.add_argument("--only", default="", help="a pattern for the features to time")
    asked = parser.parse_args()
    names, table = asked.inputs or list(INPUTS), {}
    scratch = tempfile.TemporaryDirectory()
    os.environ["NAPARI_FCM_STATE"] = scratch.name
    window = Window(napari.Viewer())
    window.canvas.native.setUpdatesEnabled(False)
    for method in METHODS:
        fcm.segment(phantoms.patches((40, 40)).image, method=method, bias=True)
    for name in names:
        image, truth, _, options = data = INPUTS[name]()
        cells, folder = {}, Path(tempfile.mkdtemp(dir=scratch.name))
        if np.count_nonzero(truth) <= _PEER_VOXELS:
            points = image[:, truth > 0].astype(float)
            cells["scikit-fuzzy, one iteration"] = 1e3 * once(
                partial(skfuzzy.cmeans, points, options.get("n_classes", 3), 2, 0, 2)
            )
        actions = in_python(*data)
        with watching_memory() as seen:
            actions["segment"]()
        cells["segment's memory, MB"] = seen.growth / 1e6
        actions |= in_shell(folder, *data) | in_panel(window, folder, *data)
        for feature, action in actions.items():
            if action and re.search(asked.only, feature):
                cells[feature] = 1e3 * best(action)
        for feature, value in cells.items():
            table.setdefault(feature, {})[name] = f"{value:,.{int(value < 10)}f}"
        print(name, {feature: round(value) for feature, value in cells.items()}, file=sys.stderr)
    heading("Feature", *names)
    for feature, cells in table.items():
        line(feature, *(cells.get(name, "") for name in names))
    window.viewer.close()
    if not asked.inputs:
        latency.main()


main()
