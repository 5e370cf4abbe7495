"""Speed against scikit-fuzzy and NumPy, and memory: python peers.py FOLDER CASE."""

import os
import subprocess
import sys
import tempfile
from functools import partial

import numpy as np
import skfuzzy
from common import case, heading, line, once, seconds, watching_memory

import napari_fcm as fcm
from napari_fcm.core.methods import METHODS

image, mask, truth, spacing = case(*sys.argv[1:3])
ours = partial(fcm.segment, image, mask=mask, spacing=spacing)


def against_scikit_fuzzy():
    # Its tolerance is on the norm of all changes. This one asks for a root mean square of 1e-5,
    # which leaves a largest change near our own 1e-4.
    tolerance, found = 1e-5 * np.sqrt(3 * mask.sum()), []
    peer = once(
        lambda: found.extend(
            skfuzzy.cmeans(image[mask][None].astype(float), 3, 2, tolerance, 300, seed=0)
        )
    )
    gap = np.abs(ours(method="fcm").centers / np.sort(found[0], axis=0) - 1).max()
    print(f"scikit-fuzzy: {peer:.2f} s, {found[5]} iterations; centres differ by {gap:.4%}")
    heading("Method", "Seconds", "Times faster than scikit-fuzzy's plain FCM")
    variants = {f"fcm, m = {m}": {"method": "fcm", "m": m} for m in (1.5, 3)}
    for name, options in ({name: {"method": name} for name in METHODS} | variants).items():
        time = seconds(partial(ours, **options), 9 if name == "fcm" else 3)
        line(name, f"{time:.3f}", f"{peer / time:.0f}")


def flicm_iteration():
    import references

    volume = np.ascontiguousarray(image)
    start = np.quantile(image, [0.2, 0.5, 0.7, 0.9])
    short, long = (
        seconds(partial(fcm.segment, volume, method="flicm", init=start, tol=0, max_iter=count), 3)
        for count in (2, 22)
    )
    x = volume[None].astype(float)
    window = references.Window(np.ones(volume.shape, bool), 1)
    u = references.normalised(references.distances(x, start[:, None]), 2)
    peer = seconds(lambda: references.flicm_step(x, u, start[:, None], window), 3)
    time = (long - short) / 20
    print("\nFLICM iteration, 4 classes, no mask:")
    print(f"{time * 1e3:.0f} ms; reference {peer:.2f} s; {peer / time:.0f}x")


def memory():
    heading("Peak memory growth", "MB", "Bytes per voxel")
    calls = {
        f"{name}, no mask": {"method": name, "mask": None, "max_iter": 5}
        for name in ("fcm", "fcm_s1", "flicm", "adaptive")
    }
    for name, options in (calls | {"brain": {"preset": "brain"}}).items():
        with watching_memory() as seen:
            ours(**options)
        line(name, f"{seen.growth / 1e6:.0f}", f"{seen.growth / image.size:.1f}")


def compilation():
    heading("First call", "Seconds, empty cache", "Seconds, cached")
    for options in ("method='fcm'", "method='flicm'", "preset='brain'"):
        script = (
            "import time, napari_fcm as fcm; from napari_fcm.analysis.phantoms import head\n"
            "image = head((80, 101, 83)).image; start = time.perf_counter()\n"
            f"fcm.segment(image, {options}); print(f'{{time.perf_counter() - start:.1f}}')"
        )
        with tempfile.TemporaryDirectory() as cache:
            fresh = {"env": {**os.environ, "NUMBA_CACHE_DIR": cache}, "text": True}
            line(
                options,
                *(
                    subprocess.check_output([sys.executable, "-c", script], **fresh).strip()
                    for _ in range(2)
                ),
            )


for part in (against_scikit_fuzzy, flicm_iteration, memory, compilation):
    if part.__name__ in (sys.argv[3:] or [part.__name__]):
        part()
