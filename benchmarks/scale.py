"""The shell on one brain, on twenty, and on oversized Zarr volumes: python scale.py FOLDER CASE."""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import zarr
from common import COMMAND, heading, line, once, seconds, shell, watching_memory

import napari_fcm as fcm
from napari_fcm.analysis import phantoms

TILE = 256


def brains(folder):
    image, mask = (
        next(Path(sys.argv[1]).glob(f"{sys.argv[2]}_{part}.nii*")) for part in ("image", "mask")
    )
    scan, copies = fcm.read(image), [folder / f"{number}.nii.gz" for number in range(20)]
    for number, path in enumerate(copies):  # They differ, or one registration would serve all.
        fcm.write(path, scan.channels[0] + np.float32(number / 100), scan)

    def segment(*inputs):
        shell(
            "segment",
            *inputs,
            "--mask",
            mask,
            "--preset",
            "brain",
            "--out",
            tempfile.mkdtemp(dir=folder),
        )

    heading("Whole process", "Seconds")
    line("One brain", f"{seconds(lambda: segment(image)):.2f}")
    line("20 brains", f"{once(lambda: segment(*copies)):.1f}")


def oversized(folder):
    phantom = phantoms.patches((TILE,) * 3, noise=0.1)
    tile = (phantom.image * 2000 + 2000).astype(np.uint16)
    heading("uint16 Zarr", "Seconds", "ns per voxel", "Peak memory, GB", "Accuracy")
    for edge in (512, 1024):
        source, out = folder / f"{edge}.zarr", folder / "out"
        store = zarr.create_array(source, shape=(edge,) * 3, chunks=(128,) * 3, dtype=np.uint16)
        for corner in np.ndindex((edge // TILE,) * 3):
            store[tuple(slice(TILE * at, TILE * (at + 1)) for at in corner)] = tile
        start = time.perf_counter()
        process = subprocess.Popen(
            [*COMMAND, "segment", source, "--out", out], stdout=subprocess.DEVNULL
        )
        with watching_memory(psutil.Process(process.pid)) as seen:
            assert process.wait() == 0
        spent = time.perf_counter() - start
        labels = np.asarray(
            fcm.read(out / f"{edge}_labels.ome.zarr").channels[0, -TILE:, -TILE:, -TILE:]
        )
        line(
            f"{edge}³",
            f"{spent:.0f}",
            f"{spent / edge**3 * 1e9:.0f}",
            f"{seen.peak / 1e9:.2f}",
            f"{(labels == phantom.truth).mean():.3%}",
        )
        shutil.rmtree(out)


for part in (brains, oversized):
    if part.__name__ in (sys.argv[3:] or [part.__name__]):
        with tempfile.TemporaryDirectory() as scratch:
            part(Path(scratch))
