"""The brain preset on real scans, as NAME_image files beside NAME_truth or NAME_mask."""

from importlib.resources import files
from pathlib import Path

import numpy as np
import typer
from common import dice, heading, line, load, once, seconds, watching_memory
from scipy import ndimage

import napari_fcm as fcm

app = typer.Typer(add_completion=False)

# The label that each kind of tissue should get, and FreeSurfer's values for it.
KINDS = {
    "Ventricles": (1, [4, 5, 14, 15, 43, 44, 72]),
    "Cortex": (2, [3, 8, 17, 18, 42, 47, 53, 54, 172]),
    "Deep grey": (2, [10, 11, 12, 13, 26, 49, 50, 51, 52, 58]),
    "White": (3, [2, 7, 41, 46, 251]),
}
STRUCTURES = {
    "Lateral ventricles": [4, 5, 43, 44],
    "Cerebral cortex": [3, 42],
    "Cerebral white matter": [2, 41, 251],
    "Cerebellar cortex": [8, 47, 172],
    "Cerebellar white matter": [7, 46],
    "Brainstem": [16],
    "Thalamus": [10, 49],
    "Caudate": [11, 50],
    "Putamen": [12, 51],
    "Pallidum": [13, 52],
    "Hippocampus": [17, 53],
}
OUTER_CSF = 24


def scans(folder, reference="truth"):
    for path in sorted(folder.glob("*_image.nii*")):
        scan = fcm.read(path)
        other = fcm.read(path.with_name(path.name.replace("_image", f"_{reference}")))
        yield path.name.split("_image")[0], scan, scan.aligned(other, reference)


def errors(labels, truth):
    return [100 * np.mean(labels[np.isin(truth, values)] != k) for k, values in KINDS.values()]


def summarise(title, columns, rows, digits):
    heading(title, "Mean", "Lowest", "Highest")
    for name, values in zip(columns, np.transpose(rows), strict=True):
        line(name, *(f"{pick(values):.{digits}f}" for pick in (np.mean, np.min, np.max)))


@app.command()
def accuracy(folder: Path, atlas: str = "auto"):
    """Tissue errors, structures and the mask, against labels with FreeSurfer's values."""
    wrong, overlaps, masks = [], [], []
    for _, scan, truth in scans(folder):
        result = fcm.segment(scan, preset="brain", atlas=atlas)
        wrong.append([*(found := errors(result.labels, truth)), np.mean(found)])
        tissue = (truth > 0) & (truth != OUTER_CSF)
        masks.append([100 * result.mask[tissue].mean(), 100 * np.mean(truth[result.mask] == 0)])
        if result.structures is not None:
            both = result.structures, truth
            found = [dice(*(np.isin(each, v) for each in both)) for v in STRUCTURES.values()]
            overlaps.append([*found, np.mean(found)])
    summarise("% wrong", [*KINDS, "Balanced"], wrong, 1)
    summarise("Mask, %", ["Tissue kept", "Outside the labels"], masks, 1)
    if overlaps:
        summarise("Dice", [*STRUCTURES, "Mean"], overlaps, 3)


@app.command()
def masks(folder: Path):
    """The mask's Dice against NAME_mask."""
    heading("Scan", "Dice")
    for name, scan, mask in scans(folder, "mask"):
        line(name, f"{dice(fcm.brain_mask(scan), mask > 0):.3f}")


def altered(image, brain, spacing):
    """Versions of a head on axes I, P, L, which should all have its volumes."""
    offsets = np.indices(image.shape) - np.reshape(ndimage.center_of_mass(brain), (3, 1, 1, 1))
    down, back, _ = offsets = offsets * np.reshape(spacing, (3, 1, 1, 1))
    noisy = np.hypot(
        image, np.random.default_rng(0).normal(0, image[brain].mean() / 30, image.shape)
    )
    return {
        "Noisy": noisy,
        "Defaced": np.where(down - back > (down - back)[brain].max() + 4, 0, noisy),
        "Padded": np.pad(noisy, 12),
        "Tilted by 25°": ndimage.rotate(np.pad(noisy, 12), 25, reshape=False),
        "Other axis order": np.flip(image.transpose(1, 2, 0), 0),
        "Long neck": np.pad(image, ((0, 50), (0, 0), (0, 0)), mode="edge"),
        "Centre 2.5 times as bright": image * (1 + 1.5 * np.exp(-(offsets**2).sum(axis=0) / 3600)),
        "z-scored": (image - image.mean()) / image.std(),
        "Stripped": image * brain,
        "Stripped and resampled": ndimage.shift(image * brain, 0.3),
        "Blurred by 0.6 voxel": ndimage.gaussian_filter(image, 0.6),
    }


@app.command()
def stability(folder: Path):
    """The larger change of the grey and the white volume, for heads with cubic voxels."""

    def sizes(image):
        result = fcm.segment(image, preset="brain", spacing=scan.grid.spacing)
        return np.array([row.voxels for row in result.volumes()[1:]])

    rows = []
    for _, scan, truth in scans(folder):
        image = scan.channels[0].astype(np.float32)
        versions, usual = altered(image, truth > 0, scan.grid.spacing), sizes(image)
        rows.append([100 * np.abs(sizes(each) / usual - 1).max() for each in versions.values()])
    summarise("Change, %", versions, rows, 1)


def ants_with_priors(path):
    """N4, SyN from nilearn's ICBM152, and Atropos with its tissue maps. Returns a call."""
    import ants

    def icbm(kind):
        name = f"mni_icbm152_{kind}_tal_nlin_sym_09a_converted.nii.gz"
        return ants.image_read(str(files("nilearn") / "datasets" / "data" / name))

    scan, template = ants.image_read(str(path)), icbm("t1")
    mask, grey, white = scan > 0, *(each / each.max() for each in map(icbm, ("gm", "wm")))
    fluid = template.new_image_like(((template > 0) - grey - white).numpy().clip(0, 1))

    def pipeline():
        even = ants.n4_bias_field_correction(scan, mask=mask)
        warp = ants.registration(even, template, "SyN")["fwdtransforms"]
        priors = [ants.apply_transforms(even, each, warp) for each in (fluid, grey, white)]
        found = ants.atropos(even, mask, priors, "[0.2,1x1x1]", "[5,0]", priorweight=0.25)
        return found["segmentation"].numpy()

    return pipeline


@app.command()
def speed(stripped: Path, head: Path, truth: Path | None = None):
    """A stripped 1 mm brain against ANTs, which needs antspyx; and a whole 1 mm head."""
    heading("Scan", "Seconds", "Peak memory growth, MB")
    times = []
    for path in (stripped, head):
        scan = fcm.read(path)
        times.append(seconds(lambda scan=scan: fcm.segment(scan, preset="brain")))
        with watching_memory() as seen:
            fcm.segment(scan, preset="brain")
        line(path.name, f"{times[-1]:.2f}", f"{seen.growth / 1e6:.0f}")
    pipeline, found = ants_with_priors(stripped), []
    peer = once(lambda: found.append(pipeline()))
    print(f"\nANTs: {peer:.1f} s, {peer / times[0]:.0f} times as long")
    if truth:
        print(f"Its balanced error: {np.mean(errors(found[0], load(truth)[0])):.1f}%")


app()
