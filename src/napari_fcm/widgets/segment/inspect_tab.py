"""The Inspect tab: views, volumes, doubt, regions and scores."""

import weakref
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
from napari.layers import Labels

from napari_fcm.analysis.doubt import DoubtfulRegion, doubtful_regions
from napari_fcm.analysis.regions import regions
from napari_fcm.analysis.scores import Scores, score
from napari_fcm.core.errors import InputError
from napari_fcm.core.tiling import Box
from napari_fcm.core.types import Job, as_job, finish
from napari_fcm.editing import measures
from napari_fcm.editing.segmentation import Segmentation
from napari_fcm.io.grid import Grid
from napari_fcm.io.saved.rows import region_rows, structure_rows, volume_rows
from napari_fcm.io.scan import resampled_note
from napari_fcm.io.tables import Row
from napari_fcm.pipeline.recipe import key_of
from napari_fcm.viewer import navigation, others
from napari_fcm.viewer.outputs import STRUCTURES
from napari_fcm.widgets.segment.controller import Controller
from napari_fcm.widgets.segment.objects_fold import ObjectsFold
from napari_fcm.widgets.segment.tools.brushes import Brushes
from napari_fcm.widgets.segment.views.controls import ViewControls
from napari_fcm.widgets.shared.layer_box import LayerBox, is_marks
from napari_fcm.widgets.shared.parts import Text, checkbox, fold, form, one_shot, row, scrolling
from napari_fcm.widgets.shared.table import Table

UNCERTAINTY, FIELD, CORRECTED = "uncertainty", "bias field", "corrected"
_SCORE_COLUMNS = {
    "reference": "Reference",
    "label": "Label",
    "dice": "Dice",
    "iou": "IoU",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "accuracy": "Accuracy",
}
_MOST_LISTED = 12
_SETTLE_MS = 120  # lets a run of strokes or undos pass before anything is counted again


type Then = Callable[[], object]


def _nothing() -> None:
    pass


def _volume_columns(first: Row) -> dict[str, str]:
    unit = first["size_unit"]
    sizes = {"size": unit} if unit else {}
    if unit == "mm³":
        sizes = {"volume_ml": "mL", "weighted_ml": "Weighted mL"}
    frame = {"frame": "Frame"} if "frame" in first else {}
    columns = {
        "name": "Class",
        **frame,
        **sizes,
        "share": "Share",
        "edited_voxels": "Voxels edited",
        "voxels": "Voxels",
        "mean_intensity": "Mean intensity",
    }
    return {
        key: text for key, text in columns.items() if key != "weighted_ml" or first[key] is not None
    }


def _structure_columns(first: Row) -> dict[str, str]:
    size = {"voxels": "Voxels"} if first["volume_ml"] is None else {"volume_ml": "mL"}
    return {"name": "Structure", **({"frame": "Frame"} if "frame" in first else {}), **size}


class InspectTab:
    def __init__(self, controller: Controller, brushes: Brushes, views: ViewControls) -> None:
        self._controller, panel = controller, controller.panel
        guarded, button = controller.status.guarded, controller.status.button
        self._counter = panel.new_worker()
        self._doubtful: list[DoubtfulRegion] | None = None
        self._base: Any = None
        self._place = -1
        self.volumes = Table()
        self.volumes.setToolTip("Weighted mL is the sum of the class's memberships.")
        self.doubts, self.regions, self.scores = Table(4, guarded(self._visit)), Table(), Table(7)
        self.structures = Table(8)
        self.summary, self.region_counts = Text(), Text()
        self.reference = LayerBox(panel, "Reference", "A layer with the true labels.", is_marks)
        self.atlas = LayerBox(
            panel,
            "Regions",
            "Any layer of labels, such as an atlas.",
            lambda layer: isinstance(layer, Labels),
        )
        self.by_region = Table(8)
        self.uncertainty = checkbox(
            "Uncertainty layer", "Bright where two classes nearly tie.", lambda _: self._recount()
        )
        brushes.keys |= {".": lambda: self.step(1), ",": lambda: self.step(-1)}

        self.objects = ObjectsFold(controller, brushes)

        def export(table: Table, name: str, renew: Callable[[Then], object]) -> Any:
            """A table is measured again first, since the labels may have changed."""
            write = partial(renew, lambda: table.export(name))
            return button("Export CSV", "Save this table, with all its columns.", write)

        self.structures_fold = fold(
            "Brain structures",
            self.structures,
            row(
                button(
                    "Swap with tissues",
                    "Show the structures in place of the tissues, or the reverse.",
                    self._swap,
                ),
                export(self.structures, "structures.csv", self._count),
            ),
        )
        self.regions_fold = fold(
            "Connected regions",
            row(
                button("Measure", "List each connected region's size and boundary.", self.measure),
                export(self.regions, "regions.csv", self.measure),
            ),
            self.region_counts,
            self.regions,
        )
        self.native = scrolling(
            views.looks_row,
            self.volumes,
            row(self.uncertainty, export(self.volumes, "volumes.csv", self._count)),
            self.structures_fold,
            self.objects.native,
            row(
                button(
                    "Previous doubt (,)", "Go to the doubtful region before.", lambda: self.step(-1)
                ),
                button(
                    "Next doubt (.)",
                    "Go to the next region where the result is unsure.",
                    lambda: self.step(1),
                ),
            ),
            self.doubts,
            self.regions_fold,
            fold(
                "Volumes by region",
                form(self.atlas.box),
                row(
                    button("Tabulate", "Each class's size in each region.", self.tabulate),
                    export(self.by_region, "by_region.csv", self.tabulate),
                ),
                self.by_region,
            ),
            fold(
                "Score against a reference",
                form(self.reference.box),
                row(
                    button("Score", "Match the classes, and measure the agreement.", self.score),
                    export(self.scores, "scores.csv", self.score),
                ),
                self.summary,
                self.scores,
            ),
            button("Add bias field and corrected image", "Add both as layers.", self.add_field),
        )
        self._timer = one_shot(self.native, guarded(self._recount))
        controller.changed.connect(self._changed)

    def _changed(self) -> None:
        document = self._controller.shown
        base = document and weakref.ref(document.segmentation.base)
        if base != self._base:
            self._base, self._doubtful = base, None
            self._counter.cancel()
            for table in (self.doubts, self.regions, self.scores, self.by_region):
                table.fill([])
            self.summary.say("")
            self.region_counts.say("")
        self._timer.start(_SETTLE_MS)

    def _recount(self) -> None:
        if self._controller.shown is None:
            return self.volumes.fill([])
        if self._counter.busy:  # A first count of a large image must not start over for a stroke.
            return self._timer.start(_SETTLE_MS)
        return self._count()

    def _count(self, then: Then = _nothing) -> None:
        document = self._controller.document
        self._timer.stop()
        labels, scan, wanted = document.segmentation, document.work.scan, self.uncertainty.value

        def count() -> Job[tuple[Any, ...]]:
            sums = yield from measures.tallies(labels, scan.channels[0], scan.grid.time_axes)
            shares = yield from labels.base.memberships()
            rows = volume_rows(labels, sums, scan.grid, weighted=len(shares) > 0)
            structures = yield from measures.structures(labels, scan.grid.time_axes)
            parts = yield from structure_rows(structures, sums, scan.grid)
            return (
                rows,
                measures.doubt(labels, shares) if wanted and len(shares) else None,
                structures,
                parts,
            )

        def show(found: tuple[Any, ...]) -> None:
            rows, doubt, structures, parts = found
            document.outputs.show_locked(STRUCTURES, structures)
            self.structures.fill(parts, _structure_columns(parts[0]) if parts else None)
            self.structures_fold.setVisible(bool(parts))
            self.volumes.fill_narrowly(rows, _volume_columns(rows[0]) if rows else {})
            document.list_classes(row["label"] for row in rows)
            if doubt is None:
                document.outputs.remove(UNCERTAINTY)
            else:
                document.outputs.show_image(
                    UNCERTAINTY,
                    doubt,
                    colormap="magma",
                    contrast_limits=(0, 1),
                    blending="additive",
                )
            then()

        self._counter.start(count(), show)

    def _swap(self) -> None:
        document = self._controller.document
        outputs, labels = document.outputs, document.require_labels()
        structures = finish(measures.structures(labels, document.work.grid.time_axes))
        outputs.show_locked(STRUCTURES, structures, visible=False)
        if (layer := outputs.get(STRUCTURES)) is not None and document.layer is not None:
            document.layer.visible, layer.visible = layer.visible, not layer.visible
            # The status bar names what lies under the cursor in the selected layer.
            outputs.viewer.layers.selection.active = layer if layer.visible else document.layer

    def _compute[Out](
        self,
        stage: str,
        work: Callable[[Segmentation, Grid, Box], Out],
        show: Callable[[Out], object],
    ) -> None:
        """`work` takes a box: the whole image, or of a large one the part around the view."""
        controller, document = self._controller, self._controller.document
        if controller.worker.busy:
            raise InputError("Wait for the running job, or cancel it.")
        labels, grid = document.require_labels(), document.work.grid
        box = tuple(slice(0, size) for size in labels.shape)
        if labels.base.is_lazy:
            box = navigation.box_in_view(controller.viewer, document.source)

        def done(found: Out) -> None:
            size = " × ".join(str(at.stop - at.start) for at in box)
            controller.status.say(
                f"This covers the {size} voxels around the view." * labels.base.is_lazy
            )
            show(found)

        controller.worker.start(as_job(lambda: work(labels, grid, box), stage), done)

    def step(self, by: int) -> None:
        """Go to another doubtful region. The list stays as it is until the next run."""
        if self._doubtful is not None:
            return self._visit(self._place + by)

        def find(labels: Segmentation, grid: Grid, box: Box) -> list[DoubtfulRegion]:
            if not len(rows := finish(labels.base.memberships())):
                raise InputError("These labels have no memberships, and so no doubt.")
            found = doubtful_regions(
                labels.memberships_within(rows, box), grid.spacing, frame_axes=grid.time_axes
            )
            start = [at.start for at in box]
            return [replace(each, position=tuple(np.add(each.position, start))) for each in found]

        def show(found: list[DoubtfulRegion]) -> None:
            self._doubtful = found
            self.doubts.fill(
                [
                    {"Rank": i + 1, "Doubt": each.doubt, "Voxels": each.voxels}
                    for i, each in enumerate(found)
                ]
            )
            self._visit(0)

        return self._compute("Finding doubtful regions", find, show)

    def _visit(self, place: int) -> None:
        controller = self._controller
        if not self._doubtful:
            return controller.status.say("No region is doubtful.")
        self._place = place % len(self._doubtful)
        self.doubts.select(self._place)
        position = self._doubtful[self._place].position
        navigation.go_to(controller.viewer, controller.document.source, position, centre=True)
        return controller.status.say(
            f"Doubtful region {self._place + 1} of {len(self._doubtful)}, at the view's centre."
        )

    def measure(self, then: Then = _nothing) -> None:
        only = self._controller.document.source.slice_in_view(self._controller.viewer.dims)

        def table(shown: Segmentation, grid: Grid, box: Box) -> list[Row]:
            frame = key_of([at or 0 for at in only])
            box = tuple(
                (frame if axis in grid.time_axes else box)[axis] for axis in range(len(box))
            )
            labels, unit = shown.within(box).squeeze(grid.time_axes), grid.unit or "px"
            size, boundary = f"area ({unit}²)", f"perimeter ({unit})"
            if labels.squeeze().ndim == 3:
                size, boundary = f"volume ({unit}³)", f"surface ({unit}²)"
            return [
                {
                    "class": shown.classes.name(each.label),
                    size: each.size,
                    boundary: each.boundary,
                    "voxels": each.voxels,
                }
                for each in regions(labels, grid.voxel_size)
            ]

        def show(rows: list[Row]) -> None:
            self.regions.fill(rows)
            counts = Counter(row["class"] for row in rows)
            listed = [f"{count:,} of {name}" for name, count in counts.items()]
            text = f"Regions: {', '.join(listed)}."
            if len(listed) > _MOST_LISTED:
                text = f"{len(rows):,} regions of {len(listed):,} classes."
            if len(rows) > self.regions.rowCount():
                text += f" The largest {self.regions.rowCount()} show here; the export has all."
            self.region_counts.say(text)
            then()

        self._compute("Measuring regions", table, show)

    def tabulate(self, then: Then = _nothing) -> None:
        if (layer := self.atlas.layer) is None:
            raise InputError("Choose the layer with the regions first.")
        source = self._controller.document.source
        parts, names = source.marks(layer, "layer of regions"), others.classes_of(layer)

        def table(labels: Segmentation, grid: Grid, box: Box) -> list[Row]:
            return list(
                region_rows(labels.within(box), labels.classes, np.asarray(parts[box]), names, grid)
            )

        def show(rows: list[Row]) -> None:
            size = {"volume_ml": "mL"} if rows and rows[0]["volume_ml"] else {"voxels": "Voxels"}
            self.by_region.fill(
                rows, {"region_name": "Region", "name": "Class", **size, "share": "Share"}
            )
            if source.is_apart(layer):
                self._controller.status.say(resampled_note("layer of regions"))
            then()

        self._compute("Counting by region", table, show)

    def score(self, then: Then = _nothing) -> None:
        if (layer := self.reference.layer) is None:
            raise InputError("Choose a reference layer first.")
        source = self._controller.document.source
        truth, moved = source.marks(layer, "reference"), source.is_apart(layer)

        def show(scores: Scores) -> None:
            self.scores.fill_narrowly([asdict(each) for each in scores.classes], _SCORE_COLUMNS)
            self.summary.say(" ".join([scores.summary(), *[resampled_note("reference")] * moved]))
            then()

        self._compute("Scoring", lambda labels, _, box: score(labels.within(box), truth[box]), show)

    def add_field(self) -> None:
        outputs = self._controller.document.outputs

        def find(labels: Segmentation, grid: Grid, box: Box) -> tuple[Any, Any]:
            if labels.base.result is None:
                raise InputError("These labels are not from a run, so they have no bias field.")
            result = labels.base.result.get()
            both = result.corrected, np.asarray(result.bias_field)
            corrected, field = (each.reshape(-1, *labels.shape)[0] for each in both)
            return field, corrected

        def show(found: tuple[Any, Any]) -> None:
            outputs.show_image(FIELD, found[0], colormap="viridis", visible=False)
            outputs.show_image(
                CORRECTED, found[1], contrast_limits=outputs.source.layer.contrast_limits
            )

        self._compute("Computing the bias field", find, show)
