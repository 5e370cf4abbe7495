"""Accuracy on data with known truth. docs/benchmarks.md says where the data comes from."""

from pathlib import Path

import imageio.v3 as iio
import numpy as np
import typer
from common import case, dice, heading, line, load
from scipy import ndimage
from skimage import color, filters
from skimage.util import random_noise

import napari_fcm as fcm

app = typer.Typer(add_completion=False)

METHODS = ("fcm", "fcm_s1", "fcm_s2", "enfcm", "fgfcm", "flicm", "frfcm")
# Lei et al. 2018, Table III, in percent.
PUBLISHED = {
    ("Gaussian", 3): (73.70, 98.47, 98.23, 98.86, 98.88, 99.10, 99.78),
    ("Gaussian", 5): (67.18, 94.53, 94.20, 97.22, 97.18, 98.17, 99.64),
    ("Gaussian", 10): (59.67, 80.53, 80.31, 88.17, 87.46, 90.85, 99.04),
    ("Gaussian", 15): (56.47, 76.39, 75.25, 80.94, 80.46, 79.36, 86.61),
    ("Salt and pepper", 10): (94.28, 94.85, 99.80, 95.70, 98.65, 93.37, 99.94),
    ("Salt and pepper", 20): (83.42, 88.31, 99.60, 86.84, 95.27, 82.01, 99.86),
    ("Salt and pepper", 30): (77.05, 78.42, 98.89, 83.00, 89.29, 71.51, 99.78),
}


def error(labels, truth):
    return f"{100 * (labels != truth)[truth > 0].mean():.2f}%"


def rician(image, sigma, seed=0):
    real, imaginary = np.random.default_rng(seed).normal(0, sigma, (2, *image.shape))
    return np.hypot(image + real, imaginary).astype(np.float32)


@app.command()
def cases(folder: Path, preset: str = "brain"):
    """Any folder of NAME_image, NAME_mask and NAME_truth NIfTI files."""
    heading("Case", "fcm", "Without the atlas", preset, "Other slices", "After teaching one slice")
    for path in sorted(folder.glob("*_image.nii*")):
        image, mask, truth, spacing = case(folder, name := path.name.rsplit("_image", 1)[0])
        layout = {"mask": mask, "spacing": spacing}
        examples = np.zeros_like(truth)
        middle = int(np.median(np.nonzero(mask)[2]))
        examples[..., middle] = truth[..., middle]
        ours, taught = (
            fcm.segment(image, preset=preset, examples=e, **layout) for e in (None, examples)
        )
        plain = fcm.segment(image, ours.settings.n_classes, method="fcm", **layout)
        rest = truth - examples
        line(
            name,
            error(plain.labels, truth),
            error(fcm.segment(image, preset=preset, atlas="off", **layout).labels, truth),
            error(ours.labels, truth),
            error(ours.labels, rest),
            error(taught.labels, rest),
        )


@app.command()
def published(image: Path, draws: int = 5):
    """sy1.bmp under the noise of Lei et al. 2018: ours, with the published figure in brackets."""
    clean = iio.imread(image)
    truth = np.unique(clean, return_inverse=True)[1] + 1
    heading("Noise", "adaptive", *METHODS)
    for (kind, percent), figures in PUBLISHED.items():
        noise = (
            {"var": percent / 100}
            if kind == "Gaussian"
            else {"mode": "s&p", "amount": percent / 100}
        )
        noisy = [np.round(255 * random_noise(clean, rng=seed, **noise)) for seed in range(draws)]
        ours = [
            100
            * np.mean(
                [
                    fcm.score(fcm.segment(each, method=method).labels, truth).accuracy
                    for each in noisy
                ]
            )
            for method in ("adaptive", *METHODS)
        ]
        pairs = (
            f"{mine:.2f} ({theirs:.2f})" for mine, theirs in zip(ours[1:], figures, strict=True)
        )
        line(f"{kind} {percent}%", f"{ours[0]:.2f}", *pairs)


@app.command()
def contrasts(labels: Path):
    """T1 and T2 simulated from tissue labels, with equal grey-white contrast-to-noise."""
    truth = np.rint(load(labels)[0]).astype(np.uint8)
    x, y, z = (
        np.linspace(-1, 1, size).reshape(-1, *[1] * (2 - axis))
        for axis, size in enumerate(truth.shape)
    )
    # Background, CSF, grey and white matter; the fields differ, as between two scans.
    tissues = {
        "t1": ((20, 45, 111, 148), 0.1 * x + 0.08 * y * z),
        "t2": ((40, 250, 122, 85), 0.1 * y - 0.08 * x * x),
    }
    heading("Noise", "T1", "T2", "T1 + T2")
    for percent in (3, 9):
        t1, t2 = (
            rician(
                ndimage.gaussian_filter(np.take(levels, truth) * 1.0, 0.6) * (1 + field),
                1.48 * percent,
                seed,
            )
            for seed, (levels, field) in enumerate(tissues.values())
        )
        results = (
            fcm.segment(t1, preset="brain", mask=truth),
            fcm.segment(t2, preset="brain", mask=truth),
            fcm.segment(np.stack([t1, t2]), preset="brain", mask=truth, channel_axis=0),
        )
        line(f"{percent}%", *(error(result.labels, truth) for result in results))


@app.command()
def masks(head: Path, phantom: Path, colin: Path, colin_brain: Path):
    """BrainWeb's clean head with its crisp phantom, then Colin27 whole and stripped."""
    tissue = np.rint(load(phantom)[0])
    heading("Head", "Dice", "Grey and white matter kept")
    heads = [
        (f"BrainWeb, {n}% noise", rician(load(head)[0], 1.48 * n), np.isin(tissue, (1, 2, 3, 8)))
        for n in (3, 9)
    ]
    for name, image, brain in [*heads, ("Colin27", load(colin)[0], load(colin_brain)[0] > 0)]:
        mask = fcm.brain_mask(image)
        kept = f"{mask[np.isin(tissue, (2, 3))].mean():.2%}" if name != "Colin27" else ""
        line(
            name,
            f"{dice(mask, brain):.3f}",
            kept,
        )


@app.command()
def ct(image: Path, labels: Path):
    """One image whose labels are its phases."""
    array, truth = iio.imread(image), iio.imread(labels)
    otsu = np.digitize(array, filters.threshold_multiotsu(array, 4)) + 1
    heading("Method", "Mean Dice", "Dice per phase")
    for name, found in (("ct", fcm.segment(array, preset="ct").labels), ("multi-Otsu", otsu)):
        scores = fcm.score(found, truth)
        line(
            name,
            f"{scores.mean_dice:.3f}",
            ", ".join(f"{each.dice:.2f}" for each in scores.classes),
        )


@app.command()
def nuclei(folders: list[Path], stained: str = "00ae65c1", depth_step: float = 2.18):
    """NAME_image files, each beside NAME_labels or NAME_mask. A stained image is inverted."""
    heading("Image", "fluorescence", "Unevenly lit", "Otsu", "Li")
    rows = []
    for path in sorted(each for folder in folders for each in folder.glob("*_image.*")):
        name = path.name.split("_image")[0]
        truth = iio.imread(next(path.parent.glob(f"{name}_[lm]*"))) > 0
        image = iio.imread(path)
        image = color.rgb2gray(image[..., :3]) if image.ndim > truth.ndim else image.astype(float)
        image = 1 - image if name == stained else image
        spacing = (depth_step, 1, 1)[-truth.ndim :]
        y, x = np.meshgrid(*(np.linspace(-1, 1, size) for size in truth.shape[-2:]), indexing="ij")
        lit = image * (1 + 0.45 * x) * (1 - 0.2 * (x * x + y * y))
        smooth = ndimage.gaussian_filter(image, 1 / np.array(spacing))
        found = [
            fcm.segment(each, preset="fluorescence", spacing=spacing).labels == 2
            for each in (image, lit)
        ]
        found += [smooth > rule(smooth) for rule in (filters.threshold_otsu, filters.threshold_li)]
        rows.append([dice(each, truth) for each in found])
        line(name, *(f"{value:.3f}" for value in rows[-1]))
    line("Mean", *(f"{value:.3f}" for value in np.mean(rows, axis=0)))


app()
