"""Opening napari with the panel docked."""

import os
import sys
from pathlib import Path

from napari_fcm.core.errors import InputError


def has_display() -> bool:
    return not sys.platform.startswith("linux") or any(
        map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY"))
    )


def launch(image: Path | None, *, sample: bool = False) -> None:
    """Show the window until it is closed. With `sample`, segment the head phantom."""
    if image is not None and not image.exists():
        raise InputError(f"Cannot open {image}: there is no such file or folder.")
    if not has_display():
        raise InputError("There is no display for the viewer. Use: napari-fcm segment --help")
    try:
        import qtpy  # noqa: F401
    except ImportError:
        raise InputError(
            'The viewer needs Qt. Install it with: pip install "napari[pyqt6]"'
        ) from None
    import napari

    from napari_fcm.widgets.segment.panel import segment_panel

    viewer = napari.Viewer()
    panel = segment_panel(viewer)
    if sample:
        viewer.open_sample("napari-fcm", "head")
        panel.run_button.native.click()
    elif image is not None:
        panel.status.guarded(panel.filing.open)(image.absolute())
    napari.run()
