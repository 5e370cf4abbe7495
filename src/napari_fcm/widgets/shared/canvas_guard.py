"""Keeping napari from crashing when layers are replaced.

Mesa's software renderer, which remote desktops and virtual machines use, crashes soon after a
removed layer's shaders are deleted. It does not if each frame was waited for as it was drawn.
"""

from typing import Any

from vispy.gloo import context, gl


def _wait_for_frame(event: Any) -> None:
    gl.glFinish()


def guard_canvases() -> None:
    """This lasts as long as they do. A second call changes nothing."""
    for canvas in filter(None, (reference() for reference in context.canvasses)):
        canvas.events.draw.connect(_wait_for_frame, position="last")
