"""Buttons that change the view, the orientation letters, and the memberships under the cursor."""

from functools import partial
from typing import Any

from qtpy.QtCore import Qt

from napari_fcm.viewer import navigation
from napari_fcm.widgets.segment.brushes import Brushes
from napari_fcm.widgets.segment.controller import Controller
from napari_fcm.widgets.segment.planes import ThreePlanes
from napari_fcm.widgets.shared.parts import LAID_OUT_MS, Text, one_shot, row

_POINT_HINT = "Point at the image to see a voxel's memberships."
_PLANES_HEIGHT = 190
_LISTED = 4


class ViewControls:
    def __init__(self, controller: Controller, brushes: Brushes) -> None:
        self._controller = controller
        self._viewer = controller.viewer
        self._brushes = brushes
        self._solid: navigation.SolidView | None = None
        self._letters = ""
        self.planes: ThreePlanes | None = None
        button, panel = controller.status.button, controller.panel
        self.plane_buttons = [
            button(name, f"Show the {name.lower()} plane.", partial(self._show_plane, name))
            for name in navigation.PLANES
        ]
        self.solid = button(
            "Class in 3D", "Show the chosen class as a surface.", self._toggle_solid, toggle=True
        )
        self.linked = button(
            "Three planes",
            "Linked planes with a crosshair. Click one to move.",
            self._toggle_planes,
        )
        self.under_cursor = Text(_POINT_HINT)
        self._rows = row(*self.plane_buttons), row(self.linked, self.solid)
        self.widgets = (*self._rows, self.under_cursor)
        dims = self._viewer.dims
        for event in (
            dims.events.order,
            dims.events.ndisplay,
            self._viewer.scene.camera.events.orientation,
        ):
            panel.connections.add(event, self._show_letters)
        panel.connections.add(self._viewer.cursor.events.position, self._show_memberships)
        controller.changed.connect(self._show)
        panel.at_end(self._let_go)

    def _show(self) -> None:
        layer = self._controller.sources.image.layer
        for buttons in self._rows:
            buttons.native.setVisible(layer is not None and layer.ndim > 2)
        anatomical = layer is not None and navigation.is_anatomical(layer)
        for each, name, plain in zip(
            self.plane_buttons, navigation.PLANES, ("YX", "ZX", "ZY"), strict=True
        ):
            each.text = name if anatomical else plain
        self._show_letters()

    def _show_letters(self, event: Any = None) -> None:
        layer = self._controller.sources.image.layer
        self._write_letters(
            "" if layer is None else navigation.orientation_text(self._viewer, layer)
        )

    def _write_letters(self, letters: str) -> None:
        overlay = self._viewer.canvas.overlays["text"]
        if overlay.text == self._letters != letters:  # Anyone else's text stays.
            overlay.text = letters
            overlay.visible = bool(letters)
            self._letters = letters

    def _show_memberships(self, event: Any) -> None:
        if not self.under_cursor.isVisible() or (document := self._controller.shown) is None:
            return
        found = document.memberships_at(self._viewer.cursor.position)[:_LISTED]
        name = document.segmentation.classes.name
        self.under_cursor.setText(
            "   ".join(f"{name(label)} {share:.2f}" for label, share in found) or _POINT_HINT
        )

    def _close_solid(self) -> None:
        solid, self._solid = self._solid, None
        if solid is not None:
            solid.close()
        self.solid.native.setChecked(False)

    def _show_plane(self, name: str) -> None:
        self._close_solid()
        navigation.show_plane(self._viewer, name)

    def _toggle_solid(self) -> None:
        was_open = self._solid is not None
        self._close_solid()
        if not was_open:
            self._solid = navigation.SolidView(self._controller.document, self._brushes.label)
            self.solid.native.setChecked(True)

    def _close_planes(self) -> bool:
        """Returns whether they were on screen."""
        planes, self.planes, window = self.planes, None, self._viewer.window
        if planes is None:
            return False
        planes.let_go()
        if planes not in window.dock_widgets.values():
            return False
        was_shown = planes.isVisible()
        window.remove_dock_widget(planes)
        planes.deleteLater()
        return was_shown

    def _toggle_planes(self) -> None:
        if not self._close_planes():
            self.planes = ThreePlanes(self._controller)
            dock = self._viewer.window.add_dock_widget(
                self.planes, name="Three planes", area="bottom", add_vertical_stretch=False
            )
            # Under the canvas only: on a laptop, the side docks have no height to spare.
            window, corners, areas = dock.parent(), Qt.Corner, Qt.DockWidgetArea
            window.setCorner(corners.BottomLeftCorner, areas.LeftDockWidgetArea)
            window.setCorner(corners.BottomRightCorner, areas.RightDockWidgetArea)
            window.resizeDocks([dock], [_PLANES_HEIGHT], Qt.Orientation.Vertical)
            one_shot(self.planes, self._viewer.reset_view).start(LAID_OUT_MS)

    def _let_go(self) -> None:
        self._write_letters("")
        if self.planes is not None:
            self._close_planes()
