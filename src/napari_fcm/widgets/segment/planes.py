"""Three linked planes with a crosshair."""

from contextlib import suppress
from typing import Any

import numpy as np
from qtpy.QtWidgets import QHBoxLayout, QWidget

from napari_fcm.viewer import navigation
from napari_fcm.viewer.document import Document
from napari_fcm.widgets.segment.controller import Controller
from napari_fcm.widgets.shared.connections import Connections
from napari_fcm.widgets.shared.parts import one_shot
from napari_fcm.widgets.shared.plane_view import PlaneView, show_plane


class ThreePlanes(QWidget):
    def __init__(self, controller: Controller) -> None:
        super().__init__()
        self._controller, self._watched = controller, Connections()
        layout = QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(2)
        self.views = [PlaneView(lambda *at, axis=axis: self._move(axis, at)) for axis in range(3)]
        for view in self.views:
            layout.addWidget(view)
        self._timer = one_shot(self, self._draw)
        self._watched.add(controller.viewer.dims.events.point, self._schedule)
        self._watched.add(controller.changed, self._schedule)
        self._draw()

    def let_go(self) -> None:
        self._watched.close()

    def _schedule(self, *_: Any) -> None:
        with suppress(RuntimeError):  # The dock's own close button has deleted this widget.
            self._timer.start(0)

    def _place(self) -> tuple[Document, list[int], list[int]] | None:
        """The document, its three axes of space, and the index in view, both on its grid."""
        if (document := self._controller.shown) is None:
            return None
        source = document.source
        space = [
            axis for axis in range(len(source.grid.shape)) if axis not in source.grid.time_axes
        ]
        index = np.take(
            source.index_at(self._controller.viewer.dims.point), source.grid_axes
        ).tolist()
        return (document, space, index) if len(space) == 3 else None

    def _draw(self) -> None:
        if (place := self._place()) is None:
            for view in self.views:
                view.show_picture(np.zeros((1, 1, 3), np.uint8), 1)
            return
        document, space, index = place
        source, shape = document.source, document.segmentation.shape
        assert document.layer is not None
        labels, classes = document.layer.data.reshape(shape), document.segmentation.classes
        for normal, view in enumerate(self.views):
            shown = [axis for axis in space if axis != space[normal]]
            key = tuple(slice(None) if axis in shown else at for axis, at in enumerate(index))
            view.crosshair = (
                (index[shown[0]] + 0.5) / shape[shown[0]],
                (index[shown[1]] + 0.5) / shape[shown[1]],
            )
            view.letters = navigation.edge_letters(source.layer, *map(space.index, shown)) or ()
            steps = np.take(source.grid.spacing, shown)
            show_plane(
                view,
                source.first_channel()[key],
                labels[key],
                classes,
                source.layer.contrast_limits,
                steps,
            )

    def _move(self, normal: int, shares: tuple[float, ...]) -> None:
        if (place := self._place()) is not None:
            document, space, index = place
            for axis, share in zip([a for a in space if a != space[normal]], shares, strict=True):
                size = document.segmentation.shape[axis]
                index[axis] = min(int(share * size), size - 1)
            navigation.go_to(self._controller.viewer, document.source, index, centre=False)
