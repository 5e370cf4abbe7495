"""What the benchmarks share."""

import ctypes
import gc
import statistics
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import nibabel as nib
import numpy as np
import psutil

from napari_fcm.priors.registration import forget

# The references and the window driver live with the tests.
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
COMMAND = [sys.executable, "-c", "from napari_fcm.cli import main; main()"]


def load(path):
    """An array as nibabel gives it, in Fortran order, and its spacing."""
    image = nib.load(path)
    return np.asarray(image.dataobj), tuple(map(float, image.header.get_zooms()))


def case(folder, name):
    """The image, mask, truth and spacing of NAME_image, NAME_mask and NAME_truth."""
    (image, spacing), (mask, _), (truth, _) = (
        load(next(Path(folder).glob(f"{name}_{part}.nii*"))) for part in ("image", "mask", "truth")
    )
    return image, mask > 0, truth, spacing


def once(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def afresh(action):
    """The time, with no registration remembered from an earlier call."""
    forget()
    return once(action)


def seconds(action, repeats=5):
    """The median time, after one call that may compile."""
    action()
    return statistics.median(afresh(action) for _ in range(repeats))


@contextmanager
def watching_memory(process=None):
    """Samples resident memory. Afterwards `peak` and `growth` are in bytes."""
    forget()
    gc.collect()
    with suppress(OSError, AttributeError):  # Memory that glibc has kept would hide growth.
        ctypes.CDLL("libc.so.6").malloc_trim(0)
    process, over = process or psutil.Process(), threading.Event()
    seen = SimpleNamespace(peak=(start := process.memory_info().rss))

    def sample():
        with suppress(psutil.Error):
            while not over.wait(0.001):
                seen.peak = max(seen.peak, process.memory_info().rss)

    sampler = threading.Thread(target=sample)
    sampler.start()
    yield seen
    over.set()
    sampler.join()
    seen.growth = seen.peak - start


def shell(*arguments):
    subprocess.run([*COMMAND, *map(str, arguments)], check=True, capture_output=True)


def dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def heading(*cells):
    print()
    line(*cells)
    line(*["---"] * len(cells))


def line(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)
