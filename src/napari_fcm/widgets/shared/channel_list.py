"""The layers that can be segmented together with the image, each with a tick box."""

from collections.abc import Callable, Collection
from typing import Any

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QListWidget, QListWidgetItem

from napari_fcm.viewer.origin import same_file, shape_of
from napari_fcm.viewer.source import Source
from napari_fcm.widgets.shared.layer_box import is_image
from napari_fcm.widgets.shared.parts import Text, check_state, checkbox, column, items_of

_ID = Qt.ItemDataRole.UserRole


class ChannelList:
    def __init__(self, layers: Any, changed: Callable[[], object]) -> None:
        self._layers, self.list = layers, QListWidget()
        self.list.setFixedHeight(48)
        self.list.setToolTip(
            "Ticked layers are segmented together with the image, such as T2 with T1."
        )
        self.list.itemChanged.connect(lambda _: changed())
        self.align = checkbox(
            "Align them to the image",
            "Move each rigidly, if the head moved between scans.",
            lambda _: changed(),
        )
        self.native = column(Text("Use as further channels"), self.list, self.align)

    def offer(self, image: Any | None) -> None:
        """List the layers of the image's shape or place. Those of its own file start ticked."""
        known = {item.data(_ID): item.checkState() for item in items_of(self.list)}
        self.list.clear()
        for layer in self._layers if image is not None else ():
            if (
                is_image(layer)
                and layer is not image
                and (shape_of(layer) == shape_of(image) or Source(image).movable(layer))
            ):
                item = QListWidgetItem(layer.name)
                item.setData(_ID, str(layer.unique_id))
                item.setCheckState(known.get(item.data(_ID), check_state(same_file(image, layer))))
                self.list.addItem(item)
        self.native.setVisible(self.list.count() > 0)

    @property
    def ticked_ids(self) -> set[str]:
        items = items_of(self.list)
        return {item.data(_ID) for item in items if item.checkState() == Qt.CheckState.Checked}

    @ticked_ids.setter
    def ticked_ids(self, ids: Collection[str]) -> None:
        for item in items_of(self.list):
            item.setCheckState(check_state(item.data(_ID) in ids))

    @property
    def ticked(self) -> tuple[Any, ...]:
        ids = self.ticked_ids
        return tuple(layer for layer in self._layers if str(layer.unique_id) in ids)

    @ticked.setter
    def ticked(self, layers: Collection[Any]) -> None:
        self.ticked_ids = {str(layer.unique_id) for layer in layers}
