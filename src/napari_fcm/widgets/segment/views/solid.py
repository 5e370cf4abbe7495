"""The 3D view: smooth surfaces of the ticked classes, drawn without OpenGL."""

from typing import Any

import numpy as np
from qtpy.QtCore import QPointF, Qt
from qtpy.QtGui import QColor, QPainter
from scipy.spatial.transform import Rotation

from napari_fcm.core.types import Array
from napari_fcm.viewer.document import Document
from napari_fcm.viewer.pictures import Solids, solids_job
from napari_fcm.widgets.segment.controller import Controller
from napari_fcm.widgets.segment.tools.brushes import Brushes, Drag
from napari_fcm.widgets.segment.views.pane import LEFT, NOTCH, RIGHT, Pane
from napari_fcm.widgets.shared.parts import one_shot

_SETTLE_MS = 400  # lets a run of strokes pass before the surfaces are made again
_RADIANS_PER_PIXEL = 0.01
# The view's down, right and depth along I, P and L: from the front, a little from above and aside.
_START = Rotation.from_euler("xy", (0.5, -0.3)).as_matrix() @ np.eye(3)[[0, 2, 1]]


class Solid(Pane):
    flat = False

    def __init__(self, controller: Controller, brushes: Brushes) -> None:
        super().__init__(controller, brushes)
        self.turn, self.worker = _START, controller.panel.new_worker()
        self._solids: Solids | None = None
        self._wanted: Any = None
        self._index: list[int] = []
        self._timer = one_shot(self, controller.status.guarded(self._make))
        self.setToolTip(
            "Drag: turn. Wheel: zoom. With Cut, drag a loop, and turn with the right button."
        )

    @property
    def busy(self) -> bool:
        return self.worker.busy or self._timer.isActive()

    def follow(self, document: Document | None, index: list[int], *, changed: bool) -> None:
        self._index = index
        wanted = document and (
            document.edited,
            frozenset(document.outputs.hidden_classes),
            [index[axis] for axis in document.work.grid.time_axes],
        )
        if wanted != self._wanted:
            self._wanted = wanted
            self._timer.start(_SETTLE_MS if self._solids else 0)

    def _make(self) -> None:
        if self._wanted is None:
            return self._show(None)
        document = self.controller.document
        return self.worker.start(solids_job(self.controller.scene(), document.ticked), self._show)

    def _show(self, solids: Solids | None) -> None:
        self._solids = solids
        self.show_picture(*((solids.picture(self.turn), [solids.width] * 2) if solids else (None,)))

    def decorate(self, painter: QPainter) -> None:
        if self._solids is None:
            painter.setPen(QColor("grey"))
            painter.drawText(self.rect(), Qt.AlignmentFlag.AlignCenter, "Labels show here in 3D.")
        document = self.controller.chosen
        sides: tuple[str, ...] = ()
        if self._solids and document and document.work.grid.oriented:
            axes = np.abs(self.turn[:2]).argmax(axis=1).tolist()
            ends = document.work.grid.sides(*axes)
            sides = tuple(
                ends[2 * row + (end != (self.turn[row, axes[row]] < 0))]
                for row in (0, 1)
                for end in (0, 1)
            )
        self.marks.describe(sides, None)

    def drag_of(self, places: list[Array], *, shift: bool) -> Drag:
        grid, solids = self.controller.document.work.grid, self._solids
        assert solids is not None
        indices, sight = (
            np.tile(np.array(self._index, float), (len(places), 1)),
            np.zeros((2, len(grid.shape))),
        )
        indices[:, grid.space_axes] = (
            np.array(places) @ self.turn[:2] + solids.middle
        ) / grid.steps
        sight[:, grid.space_axes] = self.turn[:2] * grid.steps
        return Drag(indices, grid.shape, sight, flat=False, shift=shift)

    def steer(self, event: Any, moved: QPointF) -> None:
        if event.buttons() & (LEFT | RIGHT):
            axis = _RADIANS_PER_PIXEL * np.array([moved.x(), -moved.y(), 0])
            self.turn = Rotation.from_rotvec(axis).as_matrix() @ self.turn
            self._show(self._solids)

    def wheelEvent(self, event: Any) -> None:
        self.zoom_by(event.angleDelta().y() / NOTCH, event.position())
