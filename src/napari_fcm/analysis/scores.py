"""Agreement between labels and a reference."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from napari_fcm.core.checks import as_marks, as_whole_numbers, check_shape
from napari_fcm.core.errors import InputError
from napari_fcm.core.frozen import MAX_CLASSES
from napari_fcm.core.threads import PIECE, chunks
from napari_fcm.core.types import Array


@dataclass(frozen=True)
class ClassScore:
    """One reference class against its match. `label` is None if no class was left to match it."""

    reference: int
    label: int | None
    dice: float
    iou: float
    precision: float
    recall: float
    f1: float
    accuracy: float


@dataclass(frozen=True)
class Scores:
    classes: tuple[ClassScore, ...]
    accuracy: float
    mean_dice: float
    mean_iou: float

    def relabelled(self, reference: Any) -> Array:
        """The reference with each class under the label that it was paired with."""
        values = as_whole_numbers(reference, "reference")
        labels = np.zeros(
            values.shape, np.min_scalar_type(max(each.label or 0 for each in self.classes))
        )
        for each in self.classes:
            labels[values == each.reference] = each.label or 0
        return labels

    def summary(self) -> str:
        means = f"mean Dice {self.mean_dice:.4f}, mean IoU {self.mean_iou:.4f}"
        return f"Accuracy {self.accuracy:.4f}, {means}"


def score(labels: ArrayLike, reference: ArrayLike) -> Scores:
    """Score labels, after pairing their classes with the reference's for the most agreement.

    Voxels that are 0 in both are left out. The reference's 0 is scored as a class, the background,
    if the labels have more classes than the reference has other values.
    """
    from scipy.optimize import linear_sum_assignment

    ours, names = as_whole_numbers(labels, "labels"), np.arange(MAX_CLASSES + 1)
    if (
        ours.max() > MAX_CLASSES
        and len(used := np.union1d(ours, 0)) <= MAX_CLASSES + 1
        and not used[0]
    ):
        ours, names = np.searchsorted(used, ours), used
    ours = as_marks(ours, ours.shape, "labels", 0)
    truth = as_whole_numbers(reference, "reference")
    check_shape(truth, ours.shape, "reference")
    counted = (ours > 0) | (truth != 0)
    ours, truth = ours[counted].astype(np.uint8), truth[counted]
    values = np.unique(truth)
    if not values.any() or len(values) > MAX_CLASSES + 1:
        raise InputError(
            f"The reference has {np.count_nonzero(values)} classes, where 1 to {MAX_CLASSES} are "
            "needed. Give labels with one value per class."
        )
    table = np.zeros((len(values), MAX_CLASSES + 1), np.intp)
    for piece in chunks(len(ours), PIECE):
        cells = np.searchsorted(values, truth[piece]) * table.shape[1] + ours[piece]
        table += np.bincount(cells, minlength=table.size).reshape(table.shape)
    columns = np.flatnonzero(table[:, 1:].any(axis=0)) + 1
    rows = np.flatnonzero((values != 0) | (len(columns) > np.count_nonzero(values)))
    paired = linear_sum_assignment(table[np.ix_(rows, columns)], maximize=True)
    matches = dict(zip(rows[paired[0]].tolist(), columns[paired[1]].tolist(), strict=True))
    classes, total = [], len(ours)
    for row in rows.tolist():
        label, expected = matches.get(row), int(table[row].sum())
        hits, found = (
            (0, 0) if label is None else (int(table[row, label]), int(table[:, label].sum()))
        )
        dice, union = 2 * hits / (expected + found), expected + found - hits
        classes.append(
            ClassScore(
                int(values[row]), label and int(names[label]), dice, hits / union,
                hits / max(found, 1), hits / expected,
                dice, 1 - (union - hits) / total,
            )
        )  # fmt: skip
    return Scores(
        tuple(classes),
        sum(int(table[pair]) for pair in matches.items()) / total,
        float(np.mean([each.dice for each in classes])),
        float(np.mean([each.iou for each in classes])),
    )
