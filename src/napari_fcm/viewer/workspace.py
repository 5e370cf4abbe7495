"""A viewer's documents. They outlive any panel, so closing one loses no fix."""

from typing import Any, ClassVar
from weakref import WeakKeyDictionary, proxy

from napari_fcm.core.settings import Settings
from napari_fcm.viewer.document import Document
from napari_fcm.viewer.source import Source


class Workspace:
    _all: ClassVar[WeakKeyDictionary[Any, Workspace]] = WeakKeyDictionary()

    def __init__(self, viewer: Any) -> None:
        self._viewer = proxy(viewer)
        self.settings = Settings()  # of the last run, for panels that open later
        self.choices: dict[str, Any] = {}  # what the Segment panel had chosen with each image
        self._documents: dict[tuple[Any, ...], Document] = {}
        viewer.layers.events.removing.connect(self._before_removal)
        viewer.layers.events.removed.connect(self._after_removal)

    @classmethod
    def of(cls, viewer: Any) -> Workspace:
        if viewer not in cls._all:
            cls._all[viewer] = cls(viewer)
        return cls._all[viewer]

    @property
    def documents(self) -> list[Document]:
        return list(self._documents.values())

    def document(self, source: Source) -> Document:
        # Another level, or another axis of time or channels, gives other labels.
        key = source.layer.unique_id, source.shape, source.grid.shape, source.grid.time_axes
        if (found := self._documents.get(key)) is None:
            found = self._documents[key] = Document(self._viewer, source)
        found.outputs.source = source
        return found

    def _before_removal(self, event: Any) -> None:
        for document in self._documents.values():
            document.sync()

    def _after_removal(self, event: Any) -> None:
        self.choices.pop(str(event.value.unique_id), None)
        for key, document in list(self._documents.items()):
            if document.source.layer is event.value:
                self._documents.pop(key).close()
            else:
                document.forget_deleted()
