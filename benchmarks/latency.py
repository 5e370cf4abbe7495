"""How quickly the panel responds, on a 1 mm head and on a 512 × 512 slice. Needs a display."""

import os
import statistics
import tempfile
import time

import napari
from common import heading, line, once
from qtpy.QtWidgets import QApplication
from window import Window, click

from napari_fcm.analysis import phantoms
from napari_fcm.core.types import as_job
from napari_fcm.viewer.outputs import EXAMPLES


class Timer:
    """Times actions, and the longest turn of the event loop."""

    def __init__(self, window):
        self.window, self.stall, self.previews = window, 0.0, []
        window.panel.previewer.shown.connect(self._count)

    def _count(self):
        self.previews.append(time.perf_counter())

    def until(self, action, condition):
        start = time.perf_counter()
        self.stall = max(self.stall, once(action))
        while not condition():
            self.stall = max(self.stall, once(QApplication.processEvents))
            time.sleep(0.0005)
            assert time.perf_counter() - start < 30, self.window.status
        return time.perf_counter() - start

    def idle(self):
        panel = self.window.panel
        return not (panel.controller.busy or panel.previewer.busy)

    def done(self, action):
        return self.until(action, self.idle)

    def previewed(self, action):
        self.previews, start = [], time.perf_counter()
        self.until(action, lambda: self.previews)
        spent = self.previews[0] - start
        self.done(lambda: None)
        return spent


def measure(window, phantom, preset):
    viewer = window.viewer
    panel = window.panel
    timer = Timer(window)
    rows = {}
    viewer.layers.clear()
    viewer.add_image(phantom.image, scale=phantom.spacing)
    window.set(preset=preset)
    centre = tuple(size // 2 for size in phantom.image.shape)

    def record(name, run, repeats=5):
        timer.stall = 0
        rows[name] = statistics.median(run(turn) for turn in range(repeats)), timer.stall

    def segment():
        click(panel, "Segment")

    record("First result, with new layers", lambda _: timer.done(segment), 1)
    record("Segment again", lambda _: timer.done(segment))
    labels, document, histogram = window.labels, window.document, panel.correct.histogram
    record("Stroke", lambda turn: timer.done(lambda: labels.paint(centre, 1 + turn % 2)))
    record("Undo", lambda _: timer.done(labels.undo))
    border = histogram.lines[0]
    record("Border drag", lambda _: timer.previewed(lambda: border.setValue(border.value() * 1.02)))
    record(
        "Border release",
        lambda _: timer.done(lambda: border.sigPositionChangeFinished.emit(border)),
        1,
    )
    timer.previewed(lambda: setattr(panel.previewer.checkbox, "value", True))
    record(
        "Preview after a new setting",
        lambda turn: timer.previewed(lambda: window.set(smoothing=str(1.1 + turn / 10))),
    )
    if phantom.image.ndim == 3:
        record(
            "Preview after scrolling",
            lambda turn: timer.previewed(lambda: viewer.dims.set_current_step(0, 70 + turn)),
        )
    examples = document.layer_for(EXAMPLES)
    timer.done(lambda: None)
    record(
        "Preview after an example",
        lambda turn: timer.previewed(
            lambda: examples.paint((*centre[:-1], centre[-1] + 9 * turn), 1)
        ),
    )
    examples.data[:] = 0
    record(
        "Learn from this slice",
        lambda _: timer.done(lambda: click(panel, "Learn from this slice")),
        3,
    )

    def cancel(_):
        window.set(method="flicm", tol="0", max_iter=100_000)
        timer.until(segment, lambda: "iteration" in window.status)
        # Until the thread is free for the next job, not only until the panel looks idle.
        return timer.done(lambda: (click(panel, "Cancel"), panel.worker.start(as_job(int), int)))

    record("Cancel", cancel, 3)
    window.set(method="adaptive", tol="1e-4", max_iter=300)
    return rows


def main():
    os.environ["NAPARI_FCM_STATE"] = tempfile.mkdtemp()
    window = Window(napari.Viewer())
    window.canvas.native.setUpdatesEnabled(False)  # Leaves out the canvas's own drawing.
    measure(window, phantoms.patches((200, 200), noise=0.2), "general")  # loads the kernels
    brain = measure(window, phantoms.head((181, 217, 181)), "brain")
    plane = measure(window, phantoms.patches((512, 512), noise=0.1), "general")
    heading("Milliseconds", "1 mm head", "Longest stall", "512 × 512", "Longest stall")
    for name in brain:
        line(
            name,
            *(f"{1e3 * value:.0f}" for rows in (brain, plane) for value in rows.get(name, (0, 0))),
        )
    window.viewer.close()


if __name__ == "__main__":
    main()
