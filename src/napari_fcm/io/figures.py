"""A figure for a paper: labels over planes or a montage, with a legend, sides and a scale bar."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from napari_fcm.core.atomic import check_not_input, staged
from napari_fcm.core.classes import ClassTable
from napari_fcm.core.errors import InputError
from napari_fcm.io.grid import Grid
from napari_fcm.io.scan import Scan
from napari_fcm.io.thumbnail import middle_of, overlay, usual_limits

DPI = 300
SUFFIXES = ".png", ".tif", ".tiff", ".pdf"
_WIDTH = 2100  # pixels: 178 mm, a journal's full width
_TEXT, _GAP = 36, 12  # pixels; the text is 8.6 points
_MONTAGE, _PER_ROW = 12, 4
_MOST_NAMED = 48


def scale_bar(longest: float, unit: str | None) -> tuple[float, str]:
    """A round length of at most `longest`, and its caption."""
    power = 10 ** math.floor(math.log10(longest))
    length = max(step * power for step in (1, 2, 5) if step * power <= longest * (1 + 1e-9))
    return length, f"{length:g} {unit or 'px'}"


@dataclass(frozen=True)
class Figure:
    """Of one time point. `image` has one channel, or red, green and blue last."""

    image: Any
    labels: Any
    classes: ClassTable
    grid: Grid
    limits: Sequence[float]
    place: Sequence[int]  # the index that the planes go through
    shown: Sequence[int] | None  # the classes to draw, if not all

    @classmethod
    def of(
        cls,
        scan: Scan,
        labels: Any,
        classes: ClassTable,
        at: Sequence[int] | None,
        shown: Sequence[int] | None,
        limits: Sequence[float] | None,
    ) -> Figure:
        grid = scan.grid
        if at is not None and (
            len(at) != labels.ndim or not (np.less(at, labels.shape) & (np.array(at) >= 0)).all()
        ):
            raise InputError(f"at must be an index into shape {labels.shape}, but is {at}.")
        key = tuple(
            (at[a] if at is not None else 0) if a in grid.time_axes else slice(None)
            for a in range(labels.ndim)
        )
        image = np.moveaxis(scan.channels[:3, *key], 0, -1) if scan.rgb else scan.channels[0][key]
        place = middle_of(labels[key]) if at is None else np.take(at, grid.space_axes).tolist()
        limits = limits or usual_limits(np.asarray(image[place[0]] if len(place) == 3 else image))
        return cls(image, labels[key], classes, grid, limits, place, shown)

    def _cuts(self, montage_axis: int | None) -> list[tuple[int | None, int]]:
        """For each tile, the axis across it and the index there."""
        if self.labels.ndim == 2:
            return [(None, 0)]
        if montage_axis is None:
            return list(enumerate(self.place))
        if montage_axis not in range(3):
            raise InputError("montage must be an axis of space.")
        others = tuple(axis for axis in range(3) if axis != montage_axis)
        used = np.flatnonzero(np.asarray(self.labels.any(axis=others)))
        low, high = (used[0], used[-1]) if len(used) else (0, self.labels.shape[montage_axis] - 1)
        slices = np.unique(np.linspace(low, high, _MONTAGE + 2)[1:-1].round().astype(int))
        return [(montage_axis, at) for at in slices.tolist()]

    def _tile(
        self, across: int | None, at: int, zoom: float, outlines: bool
    ) -> tuple[Image.Image, set[int]]:
        key = (...,) if across is None else (*(slice(None),) * across, at)
        shown = [axis for axis in range(self.labels.ndim) if axis != across]
        rows, columns = (
            ((np.arange(max(round(n * step * zoom), 1)) + 0.5) / (step * zoom))
            .astype(int)
            .clip(0, n - 1)
            for n, step in ((self.labels.shape[a], self.grid.steps[a]) for a in shown)
        )
        plane, labels = (
            np.asarray(each[key])[rows][:, columns] for each in (self.image, self.labels)
        )
        labels = labels if self.shown is None else labels * np.isin(labels, self.shown)
        tile = Image.fromarray(overlay(plane, labels, self.classes, self.limits, 2 * outlines))
        draw, (width, height) = ImageDraw.Draw(tile), tile.size
        places = {
            "mt": (width / 2, _GAP), "mb": (width / 2, height - _GAP),
            "lm": (_GAP, height / 2), "rm": (width - _GAP, height / 2),
        }  # fmt: skip
        for letter, (anchor, xy) in zip(self.grid.sides(*shown), places.items(), strict=False):
            draw.text(xy, letter, "white", _font(), anchor, stroke_width=2, stroke_fill="black")
        return tile, set(np.unique(labels).tolist())

    def drawn(self, montage_axis: int | None, *, outlines: bool) -> Image.Image:
        """The planes, or with an axis a montage of slices across that."""
        cuts, extents = self._cuts(montage_axis), np.multiply(self.labels.shape, self.grid.steps)
        sizes = np.array(
            [extents if across is None else np.delete(extents, across) for across, _ in cuts]
        )
        per_row = min(len(cuts), _PER_ROW)
        zoom = min(
            (_WIDTH - _GAP * (per_row - 1)) / sizes[:per_row, 1].sum(), _WIDTH / sizes[:, 0].max()
        )
        tiles, found = zip(*(self._tile(*cut, zoom, outlines) for cut in cuts), strict=True)
        height, present = max(tile.height for tile in tiles), sorted(set().union(*found) - {0})
        bottom = -(-len(tiles) // per_row) * (height + _GAP)
        sheet = Image.new(
            "RGB", (_WIDTH, bottom + (len(present[:_MOST_NAMED]) + 3) * 2 * _TEXT), "white"
        )
        draw, x = ImageDraw.Draw(sheet), 0
        for number, tile in enumerate(tiles):
            x, y = x * bool(number % per_row), number // per_row * (height + _GAP)
            draw.rectangle((x, y, x + tile.width - 1, y + height - 1), "black")
            sheet.paste(tile, (x, y + (height - tile.height) // 2))
            x += tile.width + _GAP
        length, caption = scale_bar(tiles[0].width / 3 / zoom, self.grid.unit)
        y, bar = bottom + _TEXT, round(length * zoom)
        draw.rectangle((0, y - 5, bar - 1, y + 5), "black")
        draw.text((bar + _GAP, y), caption, "black", _font(), "lm")
        x = bar + round(draw.textlength(caption, _font())) + 2 * _TEXT
        for label in present[:_MOST_NAMED]:
            name = " ".join(self.classes.name(label).split())
            wide = round(draw.textlength(name, _font())) + 2 * _TEXT + _GAP
            x, y = (x, y) if x + wide <= _WIDTH else (0, y + 3 * _TEXT // 2)
            draw.rectangle(
                (x, y - _TEXT // 2, x + _TEXT, y + _TEXT // 2), self.classes.color_of(label)
            )
            draw.text((x + _TEXT + _GAP, y), name, "black", _font(), "lm")
            x += wide
        return sheet.crop((0, 0, _WIDTH, y + _TEXT))


def _font() -> Any:
    """Open Sans ships with napari's VisPy, and has the letters of most names and of µm."""
    from importlib.resources import files

    return ImageFont.truetype(
        str(files("vispy.util.fonts") / "data" / "OpenSans-Regular.ttf"), _TEXT
    )


def write_figure(path: Path, sheet: Image.Image, inputs: Sequence[Path]) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(
            f"Cannot write {path.name}: end its name with one of {', '.join(SUFFIXES)}."
        )
    check_not_input(path, inputs)
    with staged(path.parent) as place:
        sheet.save(place(path.name), dpi=(DPI, DPI))
