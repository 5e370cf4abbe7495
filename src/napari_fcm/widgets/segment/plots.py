"""Live plots, on pyqtgraph. They have no background, so they suit either theme."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyqtgraph as pg
from qtpy.QtWidgets import QSizePolicy

from napari_fcm.core import borders
from napari_fcm.core.classes import ClassTable
from napari_fcm.core.fit import Fit
from napari_fcm.core.presets import PALETTE
from napari_fcm.core.types import Progress
from napari_fcm.pipeline.suggest import Suggestion
from napari_fcm.widgets.shared.parts import INK

_MOST_CURVES = 16
_INDICES = {
    "objective": "Objective (elbow)",
    "partition_coefficient": "Partition coefficient ↑",
    "partition_entropy": "Partition entropy ↓",
    "xie_beni": "Xie-Beni ↓",
    "fuzzy_silhouette": "Fuzzy silhouette ↑",
}


def _plot(height: int, tooltip: str, *, left_axis: bool = False) -> Any:
    plot = pg.PlotWidget(background=None, enableMenu=False)
    plot.setStyleSheet("background: transparent")
    plot.setFixedHeight(height)
    plot.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
    plot.setToolTip(tooltip)
    plot.setMouseEnabled(False, False)
    plot.hideButtons()
    plot.showAxis("left", left_axis)
    for side in ("left", "bottom"):
        plot.getAxis(side).setPen(INK)
        plot.getAxis(side).setTextPen(INK)
    return plot


class Convergence:
    def __init__(self) -> None:
        self.native = _plot(110, "The change at each iteration, in powers of ten.", left_axis=True)
        self.native.setTitle("Convergence: log change by iteration", color=INK, size="9pt")
        self._curve = self.native.plot(pen=pg.mkPen(PALETTE[1], width=2))
        self.changes: list[float] = []
        self._is_stale = False
        self.native.hide()

    def restart(self, busy: bool) -> None:
        self._is_stale |= busy

    def extend(self, reports: list[Progress]) -> None:
        new = [
            each.change for each in reports if each.change is not None and each.stage != "Labelling"
        ]
        if new:
            self.changes = new if self._is_stale else self.changes + new
            self._is_stale = False
            self._curve.setData(
                np.arange(len(self.changes)) + 1, np.log10(np.maximum(self.changes, 1e-8))
            )
            self.native.show()


class Histogram:
    """The histogram, each class's membership curve, and borders that can be dragged."""

    def __init__(self, moved: Callable[[int, float], None], released: Callable[[], None]) -> None:
        self.native = _plot(96, "Intensities and memberships. Drag a dashed line to move a border.")
        self._moved, self._released = moved, released
        self.lines: list[Any] = []
        self._shown: tuple[Any, ...] = ()

    def show(self, fit: Fit, classes: ClassTable) -> None:
        if self._shown and self._shown[0] is fit and self._shown[1] == classes:
            return
        self._shown = fit, classes
        values, counts, memberships = borders.curves(fit)
        self.native.clear()
        bars = np.sqrt(counts / max(counts.max(), 1))
        self.native.plot(
            values[::4], bars, stepMode="center", fillLevel=0, brush=INK + "70", pen=None
        )
        for label, curve in enumerate(memberships[:_MOST_CURVES], 1):
            self.native.plot(values, curve, pen=pg.mkPen(classes.color_of(label), width=2))
        self.lines = []
        for index, position in enumerate(borders.positions(fit)[: _MOST_CURVES - 1]):
            pen = pg.mkPen(INK, width=3, dash=[2, 2.5])
            line = pg.InfiniteLine(position, movable=True, pen=pen, bounds=(values[0], values[-1]))
            line.sigPositionChanged.connect(
                lambda line, index=index: self._moved(index, line.value())
            )
            line.sigPositionChangeFinished.connect(lambda _: self._released())
            self.native.addItem(line)
            self.lines.append(line)
        self.native.setRange(xRange=(values[0], values[-1]), yRange=(0, 1.03), padding=0.01)

    def clear(self) -> None:
        self._shown, self.lines = (), []
        self.native.clear()


class Sweep:
    def __init__(self) -> None:
        self.native = _plot(
            200, "Each index by class count, scaled to its own range. Arrows show the better way."
        )
        self.native.addLegend(
            offset=(1, 1), colCount=2, labelTextColor=INK, labelTextSize="8pt", verSpacing=-6
        )
        self.native.hide()

    def show(self, suggestion: Suggestion) -> None:
        self.native.clear()
        counts = [each.n_classes for each in suggestion.sweep]
        for (name, title), colour in zip(_INDICES.items(), PALETTE, strict=False):
            values = np.array([getattr(each, name) for each in suggestion.sweep])
            values = np.log10(values + 1e-9) if name == "xie_beni" else values
            self.native.plot(
                counts,
                (values - values.min()) / (np.ptp(values) or 1),
                pen=pg.mkPen(colour, width=2),
                name=title,
            )
        self.native.addItem(
            pg.InfiniteLine(suggestion.n_classes, pen=pg.mkPen(INK, dash=[3, 3]), span=(0, 0.65))
        )
        self.native.getAxis("bottom").setTicks([[(count, str(count)) for count in counts]])
        self.native.setYRange(0, 1.55)
        self.native.show()
