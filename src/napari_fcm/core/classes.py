"""The table of a segmentation's classes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from napari_fcm.core.frozen import MAX_CLASSES
from napari_fcm.core.lessons import Learned
from napari_fcm.core.presets import PALETTE
from napari_fcm.core.settings import Settings
from napari_fcm.core.types import Array

Looks = tuple[str, str]  # a name and a colour; either may be empty
_PLAIN: Looks = "", ""


@dataclass(frozen=True)
class ClassTable:
    """The labels that are in use, and the looks of those and of any others."""

    labels: tuple[int, ...] = ()
    looks: Mapping[int, Looks] = field(default_factory=dict)

    @classmethod
    def of(cls, settings: Settings) -> ClassTable:
        """The fitted classes, and any further ones that the settings name."""
        names, colors = (
            dict(enumerate(each, 1)) for each in (settings.class_names, settings.class_colors)
        )
        labels = range(1, max(settings.n_classes, len(names)) + 1)
        return cls.of_looks({k: (names.get(k, ""), colors.get(k, "")) for k in labels})

    @classmethod
    def of_looks(cls, looks: Mapping[int, Looks]) -> ClassTable:
        """A name or colour that only follows from the label is not kept, since labels can move."""
        plain = cls()
        own = {
            k: (name * (name != plain.name(k)), color * (color != plain.color_of(k)))
            for k, (name, color) in looks.items()
            if k > 0
        }
        return cls(tuple(sorted(own)), own)

    @classmethod
    def of_preset(cls, settings: Settings) -> ClassTable:
        """The fitted classes, as they look until a user changes that."""
        return cls.of(settings.plain)

    def looks_of(self, label: int) -> Looks:
        return self.looks.get(label, _PLAIN)

    def name(self, label: int) -> str:
        return self.looks_of(label)[0] or f"Class {label}"

    def color_of(self, label: int) -> str:
        return self.looks_of(label)[1] or PALETTE[(label - 1) % len(PALETTE)]

    def rgb_of(self, label: int) -> tuple[int, ...]:
        return tuple(bytes.fromhex(self.color_of(label)[1:]))

    def rgb(self, labels: Array) -> Array:
        """A picture of labels, with black for none."""
        used, places = np.unique(labels, return_inverse=True)
        rows = [self.rgb_of(label) if label > 0 else (0, 0, 0) for label in used.tolist()]
        return np.array(rows, np.uint8)[places]

    def named(self, name: str) -> int | None:
        same = (label for label in self.labels if self.name(label).casefold() == name.casefold())
        return next(same, None)

    def including(self, labels: Iterable[int]) -> ClassTable:
        new = {label for label in labels if label > 0} - set(self.labels)
        return ClassTable(tuple(sorted([*self.labels, *new])), self.looks) if new else self

    def without(self, label: int) -> ClassTable:
        return ClassTable(tuple(each for each in self.labels if each != label), self.looks)

    def with_class(
        self, label: int, name: str | None = None, color: str | None = None
    ) -> ClassTable:
        own = self.of_looks({label: (name or self.name(label), color or self.color_of(label))})
        return ClassTable(self.including([label]).labels, {**self.looks, **own.looks})

    def completed_by(self, others: Iterable[ClassTable]) -> ClassTable:
        """With the others' looks for the classes that have none here."""
        tables = [*others, self]
        own = {k: looks for each in tables for k, looks in each.looks.items() if looks != _PLAIN}
        return ClassTable(self.labels, {**self.looks, **own})

    def naming(self, model: Learned) -> Learned:
        labels = range(1, model.labels[-1] + 1)
        return model.named(tuple(map(self.name, labels)), tuple(map(self.color_of, labels)))

    def written_into(self, settings: Settings) -> Settings:
        """Settings that give these looks to another image's classes."""
        count = settings.n_classes
        while count < MAX_CLASSES and count + 1 in self.labels:
            count += 1
        labels, plain = range(1, count + 1), ClassTable.of_preset(settings)
        looks: dict[str, Any] = {"class_names": None, "class_colors": None}
        if count > settings.n_classes or any(self.looks_of(k) != plain.looks_of(k) for k in labels):
            looks["class_names"] = tuple(map(self.name, labels))
            looks["class_colors"] = tuple(map(self.color_of, labels))
        return settings.replace(**looks)
