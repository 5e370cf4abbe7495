"""Opening saved work and painting on it: python correcting.py SETTINGS_FILE. Needs a display.

The peer is napari's own Labels layer on the same stored labels, which keeps no fixes.
"""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import napari
import numpy as np
import psutil
import zarr
from common import heading, line, once, watching_memory
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication
from window import LEFT, PLAIN, Window, pause, wait_until

import napari_fcm as fcm


def stroke(window, layer, turn):
    """The milliseconds that a press, one move over 80 voxels and a release each take."""
    y, x = np.array(layer.data.shape[1:]) // 2 + (7 * turn - 50, 0)
    z, layer.selected_label = window.viewer.dims.current_step[0], 1 + turn % 3
    first, last = (window.pixel((z, y, x + end), layer) for end in (-40, 40))
    pause(0.2)
    canvas = window.canvas.native
    spent = [
        1e3 * once(lambda event=event: (event(), QApplication.processEvents()))
        for event in (
            lambda: QTest.mousePress(canvas, LEFT, PLAIN, first),
            lambda: QTest.mouseMove(canvas, last),
            lambda: QTest.mouseRelease(canvas, LEFT, PLAIN, last),
        )
    ]
    assert layer.data[z, y, x] == layer.selected_label
    return spent


def strokes(window, layer, count):
    layer.brush_size, layer.mode = 4, "paint"
    return np.median([stroke(window, layer, turn) for turn in range(count)], axis=0)


def main(path):
    os.environ["NAPARI_FCM_STATE"] = tempfile.mkdtemp()
    window = Window(viewer := napari.Viewer())
    window.canvas.native.setUpdatesEnabled(False)  # Leaves out the canvas's own drawing.
    viewer.add_image(np.eye(9))
    window.segment(n_classes=2)  # loads the libraries
    viewer.layers.clear()
    heading("Step", "Measured")
    fcm.open_segmentation(path)
    line("Open in Python, s", f"{once(lambda: fcm.open_segmentation(path)):.2f}")
    with watching_memory(psutil.Process()) as seen:
        start = time.perf_counter()
        window.panel.filing.open(path)
        wait_until(lambda: window.status.startswith("Opened"))
        line("Open in the panel, s", f"{time.perf_counter() - start:.2f}")
        window.settle()
        line("With the hidden layers, s", f"{time.perf_counter() - start:.2f}")
        window.click("Fix brush")
        ours = strokes(window, window.labels, 15)
        undo = statistics.median(once(window.labels.undo) for _ in range(5))
        wait_until(lambda: window.panel.inspect.volumes.records, 600)
    stored = next(path.parent.glob(path.name.replace("settings.json", "labels.*")))
    plain = (
        np.array(window.labels.data)
        if stored.is_file()
        else zarr.open(stored / "scale0" / "image", mode="r")
    )
    if not stored.is_file():
        plain = zarr.from_array(tempfile.mkdtemp(), data=plain)
    viewer.layers.clear()
    peer = strokes(window, viewer.add_labels(plain), 5)
    line("Press, move and release, ms", ", ".join(f"{each:.0f}" for each in ours))
    line("The same on a plain layer, ms", ", ".join(f"{each:.0f}" for each in peer))
    line("Undo, ms", f"{1e3 * undo:.0f}")
    line("Peak memory, GB", f"{seen.peak / 1e9:.2f}")
    viewer.close()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
