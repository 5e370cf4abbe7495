"""Which class of a new run each earlier class has become, so that no fix changes its meaning."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from napari_fcm.core.classes import ClassTable
from napari_fcm.core.edits import Edits
from napari_fcm.core.errors import InputError
from napari_fcm.core.settings import Settings
from napari_fcm.core.types import Array
from napari_fcm.editing.base import Base
from napari_fcm.editing.segmentation import Segmentation

_SAME_CLASS = 0.5  # the Dice from which another tool's class is taken for a fitted one
Moves = Mapping[int, int]


@dataclass(frozen=True, eq=False)
class Detour:
    """Fixes before a run that joined their classes, and since. It lets 3 → 2 → 3 lose nothing."""

    origin: Base
    where: Array
    first: Array
    latest: Array


def moved(edits: Edits, moves: Moves) -> Edits:
    if all(old == new for old, new in moves.items()):
        return edits
    return edits.mapped(lambda marks: _looked_up(marks, moves))


def _looked_up(labels: Array, moves: Moves) -> Array:
    used, places = np.unique(labels, return_inverse=True)
    return np.array([moves.get(label, label) for label in used.tolist()], np.int64)[places]


def _own_classes(old: Segmentation, taught: set[int], count: int) -> list[int]:
    """The classes that the user made, which no fitted class of that number may swallow."""
    before, classes, painted = old.base.settings, old.classes, {*old.fixes.values(), *taught}
    if before is None:
        return [k for k in classes.labels if k in painted and not (k in taught and k <= count)]
    if old.base.is_blank:  # A class that was only painted with is its number, and no more.
        plain = ClassTable.of_preset(before)
        renamed = {k for k in painted - taught if k > 0 and classes.name(k) != plain.name(k)}
        return sorted(
            {*renamed, *(k for k in classes.labels if k > before.n_classes and k in classes.looks)}
        )
    if any(count < label <= before.n_classes for label in taught):
        raise InputError(
            f"There are examples of classes above {count}. Erase them, or delete the examples "
            "layer, to use fewer classes."
        )
    return [k for k in classes.labels if k > before.n_classes]


def drawn_moves(old: Segmentation, examples: Edits, settings: Settings) -> dict[int, int]:
    """The labels that the user's own classes get beside the fitted ones of `settings`.

    This is known before the run. A class with a fitted one's name is that class.
    """
    before, count, taught = old.base.settings, settings.n_classes, set(examples.values())
    own, fitted, moves = _own_classes(old, taught, count), ClassTable.of_preset(settings), {}
    if settings.model:  # Where examples taught it a hand-drawn class, that is now one of its own.
        own = [label for label in own if label not in taught & set(settings.model.labels)]
    stay = before is not None and before.n_classes == count and min(own, default=count + 1) > count
    staying = {*old.fixes.values(), *taught} - set(own) if old.base.is_blank else ()
    free = max([count, *staying])
    for label in own:
        name = old.classes.looks_of(label)[0]
        if same := name and fitted.named(name):
            moves[label] = same
        else:
            moves[label] = free = label if stay else free + 1
    return moves


def _overlap(old: Base, new: Base, labels: list[int], count: int) -> Array:
    """The sampled voxels that each of `labels` shares with each label of `new`, from 0."""
    rows = (np.bincount(new.sample[old.sample == k], minlength=count + 1) for k in labels)
    return np.array([row[: count + 1] for row in rows]).reshape(-1, count + 1)


def _fitted_moves(old: Base, new: Base) -> dict[int, int]:
    """By the presets' names, or else to the class that took most of each one's voxels."""
    before, now = old.settings, new.settings
    if old.recipe is None or before is None or now is None or new.recipe is None:
        return {}
    if old.recipe.fits_like(new.recipe):
        return {}
    labels = list(range(1, before.n_classes + 1))
    ours, theirs = ClassTable.of_preset(before), ClassTable.of_preset(now)
    by_name = {
        k: same for k in labels if (name := ours.looks_of(k)[0]) and (same := theirs.named(name))
    }
    if len(by_name) == len(labels):
        return by_name
    shared = _overlap(old, new, labels, now.n_classes)[:, 1:]
    # Where no voxels are shared, as between two slices, the nearest centre decides.
    first = np.array(old.facts.centers)[: before.n_classes, 0]
    second = np.array(new.facts.centers)[: now.n_classes, 0]
    nearest = np.abs(first[:, None] - second).argmin(axis=1)
    successors = np.where(shared.any(axis=1), shared.argmax(axis=1), nearest)
    alike = now.numbers_like(before)
    if before.merges or now.merges:  # The labels no longer show each class.
        if alike:
            return {}
        successors = nearest
    if alike and len(set(successors.tolist())) < len(labels):
        return {}
    return dict(zip(labels, (successors + 1).tolist(), strict=True)) | by_name


def _imported_moves(old: Base, new: Base, labels: list[int], count: int) -> dict[int, int]:
    """For another tool's classes that a fitted one repeats."""
    shared, sizes = _overlap(old, new, labels, count), np.bincount(new.sample, minlength=count + 1)
    dice = 2 * shared / np.maximum(shared.sum(axis=1, keepdims=True) + sizes[: count + 1], 1)
    rows = zip(labels, dice[:, 1:], strict=True)
    return {label: int(row.argmax()) + 1 for label, row in rows if row.max() > _SAME_CLASS}


def _classes(old: Segmentation, settings: Settings, moves: Moves, drawn: Moves) -> ClassTable:
    """The new classes, with the looks that the user gave to those that they succeed."""
    count, before = settings.n_classes, old.base.settings
    table = ClassTable.of_preset(settings)
    plain = ClassTable.of_preset(before) if before else old.classes
    targets = [moves.get(label, label) for label in plain.labels if label not in drawn]
    taken = {old.classes.name(label) for label in old.classes.labels}
    asked = ClassTable.of(settings)
    for label in table.labels if drawn else asked.labels:
        if asked.name(label) not in taken or old.base.is_blank:
            table = table.with_class(label, *asked.looks_of(label))
    for label in old.classes.labels:
        new, looks = moves.get(label, label), old.classes.looks_of(label)
        if label in drawn:
            table = table.with_class(new, *looks) if new > count else table
        elif new <= count and targets.count(new) == 1:
            own = [
                ours * (ours != usual)
                for ours, usual in zip(looks, plain.looks_of(label), strict=True)
            ]
            table = table.with_class(new, *own)
    return table


def succeeded(
    old: Segmentation, examples: Edits, detours: tuple[Detour, ...], base: Base
) -> tuple[Segmentation, Moves, Moves, tuple[Detour, ...]]:
    """The fixes and classes over a new base; the examples' moves, all moves, and the detours."""
    settings = base.settings
    assert settings is not None
    drawn = drawn_moves(old, examples, settings)
    taught = {k: k for k in examples.values() if k not in drawn}  # Examples number their classes.
    where, fixes = old.fixes.items()
    moves = _fitted_moves(old.base, base) | taught | drawn
    if old.base.imported:
        untaught = sorted(set(drawn) - set(examples.values()))
        moves |= _imported_moves(old.base, base, untaught, settings.n_classes)
    followed, own, kept = _looked_up(fixes, moves), np.ones(len(where), bool), []
    for each in detours:
        untouched = old.fixes.at(each.where) == each.latest
        at, first = each.where[untouched], each.first[untouched]
        places = np.searchsorted(where, at)
        followed[places] = _looked_up(first, _fitted_moves(each.origin, base) | taught)
        own[places] = False
        kept.append(Detour(each.origin, at, first, followed[places]))
    fitted = [moves.get(k, k) for k in old.fitted]
    if len(set(fitted)) < len(fitted):
        own &= np.isin(fixes, old.fitted)
        kept.append(Detour(old.base, where[own], fixes[own], followed[own]))
    classes = _classes(old, settings, moves, drawn).including(
        [*np.unique(followed).tolist(), *taught]
    )
    edits = old.fixes if np.array_equal(followed, fixes) else Edits().changed(where, followed)
    return Segmentation(base, classes, edits), drawn, moves, tuple(kept)
