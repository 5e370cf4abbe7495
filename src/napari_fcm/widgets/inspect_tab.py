"""The Inspect tab: views, volumes, doubt, regions and scores."""

from collections import Counter
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np

from napari_fcm.analysis.doubt import DoubtfulRegion, doubtful_regions, uncertainty
from napari_fcm.analysis.regions import regions
from napari_fcm.analysis.scores import Scores, score
from napari_fcm.core.errors import InputError
from napari_fcm.core.types import Out
from napari_fcm.io.tables import Row
from napari_fcm.io.work import Work
from napari_fcm.pipeline.result import Result
from napari_fcm.viewer import navigation
from napari_fcm.viewer.outputs import STRUCTURES
from napari_fcm.widgets.brushes import Brushes
from napari_fcm.widgets.controller import Controller
from napari_fcm.widgets.jobs import as_job
from napari_fcm.widgets.layer_box import LayerBox, is_marks
from napari_fcm.widgets.parts import Text, checkbox, fold, form, one_shot, row, scrolling
from napari_fcm.widgets.table import Table
from napari_fcm.widgets.view_controls import ViewControls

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
_SETTLE_MS = 120  # lets a run of strokes or undos pass before anything is counted again


def _volume_columns(rows: list[Row]) -> dict[str, str]:
    unit = rows[0]["size_unit"]
    sizes = {"size": unit} if unit else {}
    if unit == "mm³":
        sizes = {"volume_ml": "mL", "weighted_ml": "Weighted mL"}
    frame = {"frame": "Frame"} if "frame" in rows[0] else {}
    return {
        "name": "Class",
        **frame,
        **sizes,
        "share": "Share",
        "edited_voxels": "Voxels edited",
        "voxels": "Voxels",
        "mean_intensity": "Mean intensity",
    }


def _structure_columns(first: Row) -> dict[str, str]:
    size = {"voxels": "Voxels"} if first["volume_ml"] is None else {"volume_ml": "mL"}
    return {"name": "Structure", **({"frame": "Frame"} if "frame" in first else {}), **size}


class InspectTab:
    def __init__(self, controller: Controller, brushes: Brushes) -> None:
        self._controller, panel = controller, controller.panel
        guarded, button = controller.status.guarded, controller.status.button
        self._counter = panel.new_worker()
        self._doubtful: list[DoubtfulRegion] = []
        self._doubted_run: Any = None
        self._place = -1
        self.views = ViewControls(controller, brushes)
        self.volumes = Table()
        self.volumes.setToolTip("Weighted mL is the sum of the class's memberships.")
        self.doubts, self.regions, self.scores = Table(4, guarded(self._visit)), Table(), Table(7)
        self.structures = Table(8)
        self.summary, self.region_counts = Text(), Text()
        self.reference = LayerBox(panel, "Reference", "A layer with the true labels.", is_marks)
        self.uncertainty = checkbox(
            "Uncertainty layer", "Bright where two classes nearly tie.", lambda _: self._recount()
        )
        brushes.keys |= {".": lambda: self.step(1), ",": lambda: self.step(-1)}

        def export(table: Table, name: str) -> Any:
            return button(
                "Export CSV", "Save this table, with all its columns.", lambda: table.export(name)
            )

        self.structures_fold = fold(
            "Brain structures",
            self.structures,
            row(
                button(
                    "Swap with tissues",
                    "Show the structures in place of the tissues, or the reverse.",
                    self._swap,
                ),
                export(self.structures, "structures.csv"),
            ),
        )
        self.native = scrolling(
            *self.views.widgets,
            self.volumes,
            row(self.uncertainty, export(self.volumes, "volumes.csv")),
            self.structures_fold,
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
            fold(
                "Connected regions",
                row(
                    button(
                        "Measure", "List each connected region's size and boundary.", self.measure
                    ),
                    export(self.regions, "regions.csv"),
                ),
                self.region_counts,
                self.regions,
            ),
            fold(
                "Score against a reference",
                form(self.reference.box),
                row(
                    button("Score", "Match the classes, and measure the agreement.", self.score),
                    export(self.scores, "scores.csv"),
                ),
                self.summary,
                self.scores,
            ),
            button("Add bias field and corrected image", "Add both as layers.", self.add_field),
        )
        self._timer = one_shot(self.native, guarded(self._recount))
        controller.changed.connect(self._changed)

    def _changed(self) -> None:
        self._counter.cancel()
        document = self._controller.shown
        if document is None or document.run is not self._doubted_run:
            self._doubtful, self._doubted_run = [], None
            for table in (self.doubts, self.regions, self.scores):
                table.fill([])
            self.summary.say("")
            self.region_counts.say("")
        self._timer.start(_SETTLE_MS)

    def _recount(self) -> None:
        if (document := self._controller.shown) is None:
            return self.volumes.fill([])
        work, result = document.snapshot()
        wanted, run = self.uncertainty.value, document.current

        def count() -> tuple[Any, ...]:
            rows = work.volumes(work.tallies(result.labels, result.memberships))
            structures = run.structures(result.labels)
            parts = work.structure_volumes(result, structures)
            return rows, uncertainty(result.memberships) if wanted else None, structures, parts

        def show(found: tuple[Any, ...]) -> None:
            rows, doubt, structures, parts = found
            document.outputs.show_structures(structures, result.inputs, add=False)
            self.structures.fill(parts, _structure_columns(parts[0]) if parts else None)
            self.structures_fold.setVisible(bool(parts))
            self.volumes.fill_narrowly(rows, _volume_columns(rows))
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

        return self._counter.start(as_job(count), show)

    def _swap(self) -> None:
        document = self._controller.document
        run, outputs = document.current, document.outputs
        outputs.show_structures(run.structures(document.labels), run.result.inputs, add=True)
        if (layer := outputs.get(STRUCTURES)) is not None and document.layer is not None:
            document.layer.visible, layer.visible = layer.visible, not layer.visible
            # The status bar names what lies under the cursor in the selected layer.
            outputs.viewer.layers.selection.active = layer if layer.visible else document.layer

    def _compute(
        self, stage: str, work: Callable[[Work, Result], Out], show: Callable[[Out], object]
    ) -> None:
        if self._controller.busy:
            raise InputError("Wait for the running job, or cancel it.")
        snapshot = self._controller.document.snapshot()

        def done(found: Out) -> None:
            self._controller.status.say("")
            show(found)

        self._controller.worker.start(as_job(lambda: work(*snapshot), stage), done)

    def step(self, by: int) -> None:
        """Go to another doubtful region. The list stays as it is until the next run."""
        run = self._controller.document.current
        if run is self._doubted_run:
            return self._visit(self._place + by)

        def find(work: Work, result: Result) -> list[DoubtfulRegion]:
            grid = work.source.grid
            return doubtful_regions(result.memberships, grid.spacing, frame_axes=grid.time_axes)

        def show(found: list[DoubtfulRegion]) -> None:
            self._doubtful, self._doubted_run = found, run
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
        navigation.go_to(
            controller.viewer,
            controller.document.source,
            self._doubtful[self._place].position,
            centre=True,
        )
        return controller.status.say(
            f"Doubtful region {self._place + 1} of {len(self._doubtful)}, at the view's centre."
        )

    def measure(self) -> None:
        document = self._controller.document
        only = document.source.slice_in_view(self._controller.viewer.dims)

        def table(work: Work, result: Result) -> list[Row]:
            grid = work.source.grid
            frame = [at or 0 if a in grid.time_axes else slice(None) for a, at in enumerate(only)]
            labels, unit = result.labels[*frame], grid.unit or "px"
            size, boundary = f"area ({unit}²)", f"perimeter ({unit})"
            if labels.squeeze().ndim == 3:
                size, boundary = f"volume ({unit}³)", f"surface ({unit}²)"
            return [
                {
                    "class": work.settings.name(each.label),
                    size: each.size,
                    boundary: each.boundary,
                    "voxels": each.voxels,
                }
                for each in regions(labels, grid.voxel_size)
            ]

        def show(rows: list[Row]) -> None:
            self.regions.fill(rows)
            counts = Counter(row["class"] for row in rows).items()
            text = "Regions: " + ", ".join(f"{count:,} of {name}" for name, count in counts) + "."
            if len(rows) > self.regions.rowCount():
                text += f" The largest {self.regions.rowCount()} show here; the export has all."
            self.region_counts.say(text)

        self._compute("Measuring regions", table, show)

    def score(self) -> None:
        if (layer := self.reference.layer) is None:
            raise InputError("Choose a reference layer first.")
        truth = self._controller.document.source.marks(layer, "reference")

        def show(scores: Scores) -> None:
            self.scores.fill_narrowly([asdict(each) for each in scores.classes], _SCORE_COLUMNS)
            self.summary.say(scores.summary())

        self._compute("Scoring", lambda work, result: score(result.labels, truth), show)

    def add_field(self) -> None:
        outputs = self._controller.document.outputs

        def find(work: Work, result: Result) -> tuple[Any, Any]:
            both = result.corrected, np.asarray(result.bias_field)
            corrected, field = (each.reshape(-1, *result.labels.shape)[0] for each in both)
            return field, corrected

        def show(found: tuple[Any, Any]) -> None:
            outputs.show_image(FIELD, found[0], colormap="viridis", visible=False)
            outputs.show_image(
                CORRECTED, found[1], contrast_limits=outputs.source.layer.contrast_limits
            )

        self._compute("Computing the bias field", find, show)
