"""Keeping napari from crashing when a layer is removed.

napari then deletes the layer's shaders and buffers by number, in whichever OpenGL context is
current. After the panel has repainted that is Qt's own, which loses its objects of those numbers.
"""

from contextlib import suppress
from typing import Any

from qtpy.QtWidgets import QMainWindow, QOpenGLWidget  # type: ignore[attr-defined]

_GUARDED = "napari-fcm guarded"


def canvas_of(docked: Any) -> Any | None:
    """napari's canvas, in the window that a widget is docked in."""
    while docked is not None and not isinstance(docked, QMainWindow):
        docked = docked.parent()
    return docked.centralWidget().findChild(QOpenGLWidget) if docked else None  # type: ignore[union-attr]


def guard_canvas(viewer: Any, docked: Any) -> None:
    """Make the canvas's context current first, for as long as the window lives."""
    canvas = canvas_of(docked)
    if canvas is None or canvas.property(_GUARDED):
        return
    canvas.setProperty(_GUARDED, True)

    def make_current(event: Any) -> None:
        with suppress(RuntimeError):  # The window is closing.
            canvas.makeCurrent()

    viewer.layers.events.removed.connect(make_current, position="first")
