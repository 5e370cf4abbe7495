"""The buttons that change the view, its sides and scale bar, and what lies under the cursor."""

from functools import partial
from typing import Any

from napari_fcm.core.errors import InputError
from napari_fcm.viewer import navigation
from napari_fcm.viewer.outputs import LABELS
from napari_fcm.widgets.segment.controller import Controller
from napari_fcm.widgets.segment.tools.brushes import Brushes
from napari_fcm.widgets.segment.views.four_up import FourUp
from napari_fcm.widgets.segment.views.marks import Marks
from napari_fcm.widgets.shared.canvas_guard import canvas_of
from napari_fcm.widgets.shared.parts import Text, one_shot, row


class ViewControls:
    def __init__(self, controller: Controller, brushes: Brushes) -> None:
        self._controller, self._viewer, self._brushes = controller, controller.viewer, brushes
        self._solid: navigation.SolidView | None = None
        self.four_up: FourUp | None = None
        self.marks: Marks | None = None
        button, panel = controller.status.button, controller.panel
        self.plane_buttons = [
            button(name, f"Show the {name.lower()} plane.", partial(self._show_plane, name))
            for name in navigation.PLANES
        ]
        self.four = button(
            "Four views", "Three linked planes and a 3D view.", self._toggle_four, toggle=True
        )
        self.planes_row = row(*self.plane_buttons, self.four)
        self.solid = button(
            "Class in 3D", "Show the chosen class as a surface.", self._toggle_solid, toggle=True
        )
        self.outlines = button(
            "Outlines (O)", "Draw the labels as outlines.", self._toggle_outlines, toggle=True
        )
        hide = button("Hide (H)", "Hide the labels, or show them again.", self._toggle_labels)
        self.looks_row = row(self.outlines, hide, self.solid)
        brushes.keys |= {"O": self._toggle_outlines, "H": self._toggle_labels}
        self.under_cursor = Text(" ")
        self.under_cursor.setFixedHeight(2 * self.under_cursor.fontMetrics().lineSpacing() + 4)
        dims, camera = self._viewer.dims.events, self._viewer.scene.camera.events
        for event in (dims.order, dims.ndisplay, camera.orientation, camera.zoom):
            panel.connections.add(event, self._mark_canvas)
        panel.connections.add(self._viewer.cursor.events.position, self._show_cursor)
        controller.changed.connect(self._show)
        one_shot(panel.native, self._cover_canvas).start(0)  # The panel is docked by then.
        panel.at_end(self._let_go)

    def _cover_canvas(self) -> None:
        if canvas := canvas_of(self._controller.panel.native):
            self.marks = Marks(canvas)
            self._brushes.traced.connect(self.marks.trace)
            self._mark_canvas()

    def _show(self) -> None:
        document = self._controller.chosen
        is_solid = document is not None and len(document.work.grid.steps) > 2
        for widget in (self.planes_row, self.solid):
            widget.native.setVisible(is_solid)
        anatomical = document is not None and navigation.is_anatomical(document.source.layer)
        for each, name, plain in zip(
            self.plane_buttons, navigation.PLANES, ("YX", "ZX", "ZY"), strict=True
        ):
            each.text = name if anatomical else plain
        self.outlines.native.setChecked(
            bool(document and document.layer and document.layer.contour)
        )
        if not is_solid:
            self._close_four()
        self._mark_canvas()

    def _mark_canvas(self, event: Any = None) -> None:
        if self.marks is None:
            return
        if (document := self._controller.chosen) is None or self._viewer.dims.ndisplay == 3:
            self.marks.describe((), None)
        else:
            grid = document.work.grid
            scale = self._viewer.scene.camera.zoom, grid.unit
            self.marks.describe(navigation.sides(self._viewer, grid), scale if grid.unit else None)

    def _show_cursor(self, event: Any) -> None:
        if self.under_cursor.isVisible() and (document := self._controller.chosen):
            self.under_cursor.setText(
                navigation.described(document, self._viewer.cursor.position) or " "
            )

    def _toggle_outlines(self) -> None:
        layer = self._controller.document.layer_for(self._controller.document.target)
        layer.contour = int(not layer.contour)
        self.outlines.native.setChecked(bool(layer.contour))

    def _toggle_labels(self) -> None:
        layer = self._controller.document.layer_for(self._controller.document.target)
        layer.visible = not layer.visible

    def _close_solid(self) -> None:
        solid, self._solid = self._solid, None
        if solid is not None:
            solid.close()
        self.solid.native.setChecked(False)

    def _close_four(self) -> bool:
        """Returns whether they were on screen."""
        was_open = self.four_up is not None and not self.four_up.isHidden()
        if self.four_up and was_open:
            self.four_up.shut()
        self.four.native.setChecked(False)
        return was_open

    def _show_plane(self, name: str) -> None:
        self._close_solid()
        self._close_four()
        navigation.show_plane(self._viewer, name)

    def _toggle_solid(self) -> None:
        was_open = self._solid is not None
        self._close_solid()
        self._close_four()
        if not was_open:
            self._controller.document.layer_for(LABELS)
            self._solid = navigation.SolidView(self._controller.document, self._brushes.label)
            self.solid.native.setChecked(True)

    def _toggle_four(self) -> None:
        self._close_solid()
        if self._close_four():
            return
        if (canvas := canvas_of(self._controller.panel.native)) is None:
            raise InputError("The four views need the panel docked in napari's window.")
        self.four_up = self.four_up or FourUp(self._controller, self._brushes, canvas)
        self.four_up.open()
        self.four.native.setChecked(True)

    def _let_go(self) -> None:
        self._close_four()
        for widget in (self.four_up, self.marks):
            if widget is not None:
                widget.deleteLater()
        self.four_up = self.marks = None
