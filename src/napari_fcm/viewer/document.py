"""One image's work, and the layers that mirror it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from psygnal import Signal

from napari_fcm.core.edits import NOWHERE, Edits, united
from napari_fcm.core.errors import InputError
from napari_fcm.core.settings import Settings
from napari_fcm.core.types import Array
from napari_fcm.editing.base import Base
from napari_fcm.editing.overlay import Overlay, as_fixes, take
from napari_fcm.editing.segmentation import FixesAlone, Segmentation
from napari_fcm.editing.shaping import Limits
from napari_fcm.editing.state import INSIDE, Role, State, refinements
from napari_fcm.io.saved.recovery import Recovery
from napari_fcm.io.saved.work import Work
from napari_fcm.pipeline.inputs import sliceable
from napari_fcm.viewer.outputs import EXAMPLES, FIXES, LABELS, MASK, STRUCTURES, Outputs
from napari_fcm.viewer.source import Source
from napari_fcm.viewer.strokes import Strokes

_NEW_LAYERS: dict[Role, dict[str, Any]] = {
    LABELS: {"opacity": 0.5},
    MASK: {"opacity": 0.3, "visible": False},
    EXAMPLES: {"opacity": 0.9, "visible": False},
}
_CHANGES = ("scale", "translate", "rotate", "shear", "affine", "units", "data")


class Document:
    changed = Signal()

    def __init__(self, viewer: Any, source: Source) -> None:
        self.outputs, self.recovery = Outputs(viewer, source), Recovery()
        scan = replace(source, extras=()).scan()
        self.work = Work(scan, State.blank(scan.channels[0]))
        self._shape = source.shape
        self.target: Role = LABELS  # what the tools edit: the labels, or the mask
        self.chosen: dict[Role, int] = {LABELS: 1, MASK: 1}  # the class that they paint
        self.limits = Limits()  # of the Fix brush
        # What takes back a tool's own step, and the state at which that is the latest one.
        self.undo_first: tuple[Callable[[], object], State] | None = None
        self.strokes: dict[Role, Strokes] = {}
        self._mask: tuple[Segmentation | None, Any] = None, None
        self._no_mask = Segmentation(Base(self.state.examples.base.labels), INSIDE)
        self._examples_deleted = False
        self._listed: list[int] = []
        self._showing = False
        for change in _CHANGES:
            getattr(source.layer.events, change).connect(self._follow_source)

    def close(self) -> None:
        for change in _CHANGES:
            getattr(self.source.layer.events, change).disconnect(self._follow_source)
        for role in list(self.strokes):
            self._let_go(role)

    @property
    def source(self) -> Source:
        return self.outputs.source

    @property
    def layer(self) -> Any | None:
        return self.outputs.get(LABELS)

    @property
    def state(self) -> State:
        return self.work.state

    @property
    def segmentation(self) -> Segmentation:
        return self.state.labels

    @property
    def edited(self) -> Segmentation:
        """What the tools edit."""
        return self.part(self.target)

    def part(self, role: Role) -> Segmentation:
        """Without a mask, there is an empty one to paint on."""
        return getattr(self.state, role) or self._no_mask

    @property
    def ticked(self) -> list[int]:
        """The classes of what is edited that are not hidden."""
        hidden = self.outputs.hidden_classes if self.target == LABELS else ()
        return [label for label in self.edited.listed if label not in hidden]

    @property
    def next_state(self) -> State:
        """What the next run starts from: without examples, if their layer was deleted."""
        state = self.state
        if not (self._examples_deleted and state.example_marks):
            return state
        return state.edited(EXAMPLES, replace(state.examples, fixes=Edits()))

    def aim_at(self, role: Role) -> None:
        """Turn the tools on the labels or on the mask, and show that."""
        self.target = role
        for each in (LABELS, MASK):
            if (layer := self.outputs.get(each)) is not None:
                layer.visible = each == role

    @property
    def busy(self) -> bool:
        """Whether the user is in the middle of a stroke, which nothing else may join."""
        return any(each.dragging for each in self.strokes.values())

    @property
    def is_spare(self) -> bool:
        """Whether other work can take its place, with nothing lost that a run would not give."""
        return not (self.state.by_hand or self.work.home or self.segmentation.base.imported)

    @property
    def mask_array(self) -> Any | None:
        if (mask := self.state.mask) is not self._mask[0]:
            self._mask = mask, None if mask is None else sliceable(mask.labels()) != 0
        return self._mask[1]

    def require_labels(self) -> Segmentation:
        if self.layer is None:
            raise InputError("There are no labels yet. Press Segment, open some, or paint.")
        self.sync()
        return self.segmentation

    def memberships_at(self, point: Sequence[float]) -> list[tuple[int, float]]:
        """The labels with a share of the voxel at a point in the world, the largest share first."""
        if self.layer is None or len(point) < self.layer.ndim:
            return []
        index = tuple(np.round(self.layer.world_to_data(point)).astype(int))
        if not all(0 <= at < size for at, size in zip(index, self.source.shape, strict=True)):
            return []
        layers = {
            k: layer for k in self.segmentation.fitted if (layer := self.outputs.membership(k))
        }
        shares = {k: share for k, layer in layers.items() if (share := float(layer.data[index]))}
        shares = shares or {label: 1.0 for label in [int(self.layer.data[index])] if label > 0}
        return sorted(shares.items(), key=lambda each: -each[1])

    def layer_for(self, role: Role) -> Any:
        """The layer of the labels, the mask or the examples. It is added if it is missing."""
        if (layer := self.outputs.get(role)) is None:
            layer = self.outputs.show_labels(role, self.part(role), **_NEW_LAYERS[role])
            assert layer is not None
            self._examples_deleted &= role != EXAMPLES
            report = partial(self._painted, role)
            self.strokes[role] = Strokes(
                layer, self.outputs.viewer.dims, report, self.undo, self.redo
            )
            layer.events.data.connect(self.sync)
            self.changed.emit()
        return layer

    def _let_go(self, role: Role) -> None:
        strokes = self.strokes.pop(role)
        strokes.layer.events.data.disconnect(self.sync)
        strokes.let_go()

    def forget_deleted(self) -> None:
        self.outputs.forget_deleted()
        for role in [role for role in self.strokes if self.outputs.get(role) is None]:
            self._let_go(role)
            self._examples_deleted |= role == EXAMPLES
            if role == self.target == MASK:
                self.aim_at(LABELS)

    def add_layers(self) -> Iterator[None]:
        """Add what a result has. This yields between layers, to keep a window alive."""
        self.layer_for(LABELS)
        base = self.segmentation.base
        yield
        if self.layer is not None and base is self.segmentation.base:
            if self.state.example_marks:
                self.layer_for(EXAMPLES)
            if base.known_memberships is not None:
                yield from self.outputs.show_memberships(self.segmentation, add=True)

    def _painted(self, role: Role, touched: Array, covered: Array) -> None:
        shown, data = self.part(role), self.strokes[role].layer.data
        where = united(touched[take(data, touched) != shown.at(touched)], covered)
        if len(where):
            self._fix(role, where, take(data, where), limited=self.strokes[role].brush_pins)

    def paint(self, role: Role, where: Array, label: int) -> None:
        """A brush's stroke in a view that is not napari's."""
        self.sync()
        if not (layer := self.layer_for(role)).visible:  # Setting it again would reset its mode.
            layer.visible = True
        labels = np.full(len(where), label)
        kept = self.permitted(role, where, labels)
        self._fix(role, where[kept], labels[kept], limited=role != EXAMPLES)

    def permitted(self, role: Role, where: Array, labels: Array) -> Array:
        """Which voxels may get other labels, if the layer is set to preserve those that it has."""
        preserve = role in self.strokes and self.strokes[role].layer.preserve_labels
        return Limits(preserve=preserve).allow(self.part(role), None, where, labels)

    def _fix(self, role: Role, where: Array, labels: Array, *, limited: bool) -> None:
        shown, fixes = self.part(role), as_fixes(labels != 0 if role == MASK else labels)
        fixes = fixes.clip(0) if role == EXAMPLES else fixes  # An erased example is none.
        kept = (self.limits if limited else Limits()).allow(
            shown, self.work.scan.channels[0], where, labels
        )
        if kept.any():
            self.work.history.do(self.state.edited(role, shown.fixed(where[kept], fixes[kept])))
        self.show({role: where})

    def sync(self, event: Any = None) -> None:
        """Catch up with what a script wrote into a layer. Strokes report themselves."""
        for role, strokes in () if self._showing or self.busy else list(self.strokes.items()):
            shown, data = self.part(role), strokes.layer.data
            if data.shape != self.source.shape or not isinstance(data, np.ndarray | Overlay):
                self._let_go(role)  # It was given other data, and is no longer ours.
                self.outputs.release(role)
            elif isinstance(data, Overlay):
                self._painted(role, data.edits.differences(shown.fixes), NOWHERE)
            else:
                differs = data.ravel() != np.ravel(shown.labels())
                self._painted(role, np.flatnonzero(differs), NOWHERE)

    def show(self, also: dict[Role, Array] | None = None) -> None:
        """Bring the layers and the recovery copy up to the state."""
        state, outputs, self._showing = self.state, self.outputs, True
        if state.labels.listed != self._listed and self.chosen[LABELS] not in state.labels.listed:
            self.chosen[LABELS] = state.labels.listed[0]
        self._listed = state.labels.listed
        try:
            for role in list(self.strokes):
                outputs.show_labels(role, self.part(role), (also or {}).get(role, NOWHERE))
            list(outputs.show_memberships(state.labels, add=False))
            outputs.show_locked(FIXES, self.fixes_alone())
            if state.labels.base.structures is None:
                outputs.remove(STRUCTURES)
        finally:
            self._showing = False
        self.keep_copy()
        self.changed.emit()

    def fixes_alone(self) -> Segmentation:
        labels = self.segmentation
        return FixesAlone(self.state.examples.base, labels.classes, labels.fixes)

    def keep_copy(self) -> None:
        work, scan = self.work, self.work.scan
        sized = scan.choices.voxel_size and scan.path and self.layer is not None
        self.recovery.keep(work if (work.state.by_hand or sized) and work.unsaved else None)

    def do(self, state: State) -> None:
        """Make a change, as one undo step."""
        self.work.history.do(state)
        self.show()

    def edit(self, role: Role, new: Segmentation) -> None:
        self.do(self.state.edited(role, new))

    def undo(self) -> None:
        if self.undo_first and self.undo_first[1] is self.state:
            self.undo_first[0]()
        else:
            self._travel(self.work.history.undo)

    def redo(self) -> None:
        self._travel(self.work.history.redo)

    def _travel(self, step: Callable[[], object]) -> None:
        self.sync()
        if self.busy:
            return
        step()
        self.show()
        if self.state.example_marks and self.layer is not None:
            self.layer_for(EXAMPLES)

    def list_classes(self, labels: Iterable[int]) -> None:
        """Add classes that were found in a lazy base only once it was counted."""
        state, classes = self.state, self.segmentation.classes.including(labels)
        if classes is not state.labels.classes:
            listed = state.edited(LABELS, replace(state.labels, classes=classes))
            self.work.amend(replace(listed, by_hand=state.by_hand))
            self.show()

    def offer_classes(self, settings: Settings) -> None:
        """Before any run, the classes to paint with are those that it would find."""
        base = self.segmentation.base
        if base.offered and not settings.numbers_like(base.offered):
            self.sync()
            self.work.amend(self.state.rebased(replace(base, offered=settings)))
            self.show()

    def commit(
        self,
        base: Base,
        lesson: Edits | None = None,
        *,
        keep_mask: bool = True,
        by_hand: bool = False,
        live: bool = False,
    ) -> None:
        """Show a new run as one undo step, with the examples that it took from a slice.

        A `live` run joins the step of the stroke that it follows.
        """
        self.sync()
        state, old = self.next_state, self.segmentation.base
        if lesson:
            state = state.edited(EXAMPLES, state.examples.fixed(*lesson.items()))
        assert base.recipe is not None
        refitted = not (old.recipe and old.recipe.fits_like(base.recipe))
        refined = refinements(base.settings) != refinements(old.settings)
        by_hand |= state.by_hand or refined or (refitted and self.work.home is not None)
        history = self.work.history
        state = replace(state.after_run(base, keep_mask=keep_mask), by_hand=by_hand)
        (history.amend if live else history.do)(state)
        self.show()
        if self.state.mask is None and self.target != MASK:
            self.outputs.remove(MASK)

    def take(self, work: Work) -> None:
        """Show other work on this image. Its history starts here."""
        self.work, self._examples_deleted = work, False
        if self.target == MASK:
            self.aim_at(LABELS)
        self.outputs.remove(STRUCTURES)
        self.show()

    def _follow_source(self, event: Any) -> None:
        """Follow the image layer after its data, scale, units or position have changed."""
        if self.source.shape != self._shape:  # Other data of another shape has its own document.
            return
        self.outputs.follow_source()
        scan = replace(self.source, extras=()).scan()
        now, grid = scan.grid, self.work.grid
        if event.type == "data":
            self.work.follow_image(scan)
        if now.unit != grid.unit or not np.allclose(now.spacing, grid.spacing):
            self.work.grid = now
            self.show()
