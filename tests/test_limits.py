"""The limits on size, in a process whose memory is capped."""

import subprocess
import sys

import pytest
import zarr

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the cap is Linux's")

# The cap leaves 600 MB beyond what a small run takes. Two threads keep that the same anywhere.
CAPPED = """
import os, resource, sys
os.environ["NUMBA_NUM_THREADS"] = "2"
import numpy as np, psutil, napari_fcm as fcm, napari_fcm.io.formats.omezarr, distributed
from napari_fcm.analysis.phantoms import patches
from napari_fcm.cli import main
tile = patches((100, 100, 100)).image
fcm.segment(tile)
cap = psutil.Process().memory_info().vms + 600_000_000
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
"""


def capped(code, *arguments):
    command = [sys.executable, "-c", CAPPED + code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize("method", ["adaptive", "sfcm", "frfcm"])
def test_a_growing_image_is_segmented_until_it_is_refused(method):
    done = capped(
        "for count in (1, 3, 5, 6, 7, 8, 12):\n"
        "    fcm.segment(np.tile(tile, (1, count, 1)), method=sys.argv[1], max_iter=3)\n"
        "    print(count)",
        method,
    )
    assert done.stdout.split()[:2] == ["1", "3"]
    assert "InputError: An image of shape" in done.stderr.splitlines()[-1]


def test_blocks_that_cannot_fit_are_refused_and_leave_nothing(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", shape=(4096,) * 3, chunks=(256,) * 3, dtype="u2")
    done = capped("main(sys.argv[1:])", "segment", tmp_path / "a.zarr", "--out", tmp_path / "out")
    assert done.returncode == 1 and "Even in blocks" in done.stderr
    assert not list((tmp_path / "out").glob("*a_*"))
