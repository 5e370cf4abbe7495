"""What examples taught, as plain numbers that can be saved and applied to other images."""

import os
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from napari_fcm.core.atomic import write_text
from napari_fcm.core.conditioning.exposure import QUANTILES
from napari_fcm.core.frozen import Colour, Frozen, Label, Row, Rows
from napari_fcm.core.kernels.looks import GROUP, SHAPES

TEXTURES = 3  # the finest levels, whose roughness is a feature at all coarser ones


def _check_table(name: str, table: Rows, rows: int, columns: int) -> None:
    if [len(row) for row in table] != [columns] * rows or not rows * columns:
        raise ValueError(f"{name} needs {rows} rows of {columns} numbers")


def _check_histogram(histogram: Rows, channels: int) -> None:
    _check_table("histogram", histogram, channels, QUANTILES)
    if np.diff(histogram).min() <= 0:
        raise ValueError("the histogram must rise")


class Borders(Frozen):
    """The centres of a fit that examples have numbered, and how they moved its borders."""

    centres: Rows  # in the prepared image's units
    handicap: Row  # in squared gaps between centres
    histogram: Rows

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        _check_table("centres", self.centres, len(self.handicap), len(next(iter(self.centres), ())))
        _check_histogram(self.histogram, len(self.histogram))
        return self


class Learned(Frozen):
    """A model of what each class looks like. `learn` and `load_model` give one.

    Attributes
    ----------
    labels : tuple of int
        The classes that it finds, numbered as they were painted.
    class_names, class_colors : tuple of str
        From label 1 up, if they were given.
    """

    model_format: Literal[1] = 1
    labels: tuple[Label, ...] = Field(min_length=2)
    class_names: tuple[str, ...] = ()
    class_colors: tuple[Colour, ...] = ()
    spacing: tuple[PositiveFloat, ...] = Field(min_length=1, max_length=3)
    sized: bool  # whether the spacing was given
    unit: Literal["nm", "µm", "mm", "cm", "m"] | None
    levels: int = Field(ge=TEXTURES, le=8)
    edge: PositiveFloat  # the squared difference between neighbours that counts as an edge
    centres: Rows = Field(repr=False)  # (labels, channels): the examples' means
    histogram: Rows = Field(repr=False)
    origin: Row = Field(repr=False)
    mixing: Rows = Field(repr=False)  # from the channels, less their origin, to what features see
    grain: Row = Field(repr=False)  # each feature's median size over the image
    hidden: Rows = Field(repr=False)
    hidden_biases: Row = Field(repr=False)
    outputs: Rows = Field(repr=False)
    output_biases: Row = Field(repr=False)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        classes, channels, units = len(self.labels), len(self.origin), len(self.hidden_biases)
        planes = 1 + sum(1 + SHAPES + min(level, TEXTURES) for level in range(self.levels))
        shapes = {
            "centres": (classes, channels),
            "mixing": (len(self.mixing), channels),
            "hidden": (units, planes * len(self.mixing)),
            "outputs": (classes, units),
        }
        for name, shape in shapes.items():
            _check_table(name, getattr(self, name), *shape)
        _check_table("grain", (self.grain,), 1, len(self.hidden[0]))
        _check_histogram(self.histogram, channels)
        if len(self.output_biases) != classes or units % GROUP:
            raise ValueError("the biases do not suit the weights")
        if np.diff(self.labels).min() <= 0:
            raise ValueError("the labels must rise")
        return self

    def named(self, names: tuple[str, ...], colors: tuple[str, ...]) -> Learned:
        """With other names and colours, if there are any."""
        count, names, colors = (
            self.labels[-1],
            names or self.class_names,
            colors or self.class_colors,
        )
        return self.model_copy(
            update={"class_names": names[:count], "class_colors": colors[:count]}
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it as JSON. The usual ending is `.fcm`."""
        write_text(Path(path), self.model_dump_json())


class Lesson(Frozen):
    """The settings that give another image what was taught on one."""

    model: Learned | None = None
    borders: Borders | None = None
