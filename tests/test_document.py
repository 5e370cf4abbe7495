"""Work under napari's own painting and undo, on a viewer without a window."""

import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from napari.components import ViewerModel
from scans import write_nifti
from shell import run as shell

import napari_fcm as fcm
from napari_fcm.analysis import phantoms
from napari_fcm.core.types import finish
from napari_fcm.editing import tools
from napari_fcm.io.saved import recovery
from napari_fcm.io.saved.stores import base_job
from napari_fcm.pipeline.recipe import Pass, Recipe
from napari_fcm.viewer.outputs import EXAMPLES, LABELS
from napari_fcm.viewer.reader import add_scan
from napari_fcm.viewer.source import Source
from napari_fcm.viewer.workspace import Workspace

PHANTOM = phantoms.patches((3, 16, 18), noise=0.15)
VOXELS = st.tuples(*(st.integers(0, size - 1) for size in PHANTOM.image.shape))
AS_SHOWN = np.array([[0, 0, -1, 0], [0, -1, 0, 0], [-1, 0, 0, 0], [0, 0, 0, 1]])


def show(document):
    finish(document.segmentation.base.memberships())
    list(document.add_layers())
    return document


def commit(document, recipe):
    document.commit(finish(base_job(document.source.scan(), recipe, None, recovery.state_folder())))
    show(document)


def run(document, **options):
    document.sync()
    asked = document.state.carried(fcm.Settings.of(**{"method": "fcm", **options}))
    commit(document, Recipe((Pass(settings=asked),), None, document.state.examples_for(asked)))


def document_of(image):
    viewer = ViewerModel()
    layer = (
        add_scan(viewer, fcm.read(image))[0] if isinstance(image, Path) else viewer.add_image(image)
    )
    document = Workspace.of(viewer).document(Source.of(layer))
    document.viewer = viewer  # The workspace does not keep it alive.
    return document


def opened(image=PHANTOM.image, **options):
    run(document := document_of(image), **options)
    return document


def fix(document, where, fixes):
    document.edit(LABELS, document.segmentation.fixed(np.array(where), fixes))


def voxel(*index):
    return tuple(np.array(index)[:, None])


def add_class(document, name=None):
    label = document.segmentation.classes.labels[-1] + 1
    document.edit(LABELS, tools.with_class(document.segmentation, label, name))
    return label


class Expected(NamedTuple):
    settings: fcm.Settings | None  # None for another tool's labels
    fixes: np.ndarray


class Editing(RuleBasedStateMachine):
    """The model is a stack with one entry for each of the user's actions."""

    THEIRS = np.array([0, 2, 300, 60_000])[PHANTOM.truth]

    @initialize(imported=st.booleans())
    def start(self, imported):
        self.folder = Path(tempfile.mkdtemp())
        self.image, self.out = (
            write_nifti(self.folder / "a.nii", PHANTOM.image, AS_SHOWN),
            self.folder / "out",
        )
        self.saved = None
        self.past = [Expected(None if imported else fcm.Settings(method="fcm"), 0 * self.THEIRS)]
        if imported:
            theirs = write_nifti(self.folder / "seg.nii", self.THEIRS.astype(np.int32), AS_SHOWN)
            self.begin_with(fcm.open_segmentation(theirs, self.image))
        else:
            shell("segment", self.image, "--out", self.out, "--method", "fcm")
            self.begin_with(fcm.open_segmentation(self.out / "a_settings.json"))

    def teardown(self):
        if hasattr(self, "folder"):
            self.document.recovery.keep(None).result()
            shutil.rmtree(self.folder)

    def begin_with(self, work):
        self.document = document_of(self.image)
        self.document.take(work)
        self.layer = show(self.document).layer
        self.past, self.future = self.past[-1:], []

    def did(self, **changes):
        self.past, self.future = [*self.past, self.past[-1]._replace(**changes)], []

    def label(self, number):
        now = self.past[-1].settings
        return dict(now.merges).get(number, number) if now else [0, 2, 300, 60_000, 7][number]

    @rule(voxel=VOXELS, number=st.integers(0, 4), tool=st.sampled_from(["paint", "fill"]))
    def paint_fill_or_erase(self, voxel, number, tool):
        before, label = self.layer.data.copy(), self.label(number)
        getattr(self.layer, tool)(voxel, label)
        if (changed := self.layer.data != before).any():
            self.did(fixes=np.where(changed, label or -1, self.past[-1].fixes))

    @rule(z=st.integers(0, 2), low=st.integers(0, 12), number=st.integers(0, 4))
    def draw_a_polygon(self, z, low, number):
        fixes, label = self.past[-1].fixes.copy(), self.label(number)
        fixes[z, low : low + 4, 2:7] = label or -1
        self.layer.paint_polygon(
            [(z, low, 2), (z, low, 6), (z, low + 3, 6), (z, low + 3, 2)], label
        )
        self.did(fixes=fixes)

    @rule(times=st.integers(1, 3))
    def undo(self, times):
        for _ in range(times):
            self.layer.undo()
            if len(self.past) > 1:
                self.future.append(self.past.pop())

    @rule()
    def redo(self):
        self.layer.redo()
        if self.future:
            self.past.append(self.future.pop())

    @precondition(lambda self: self.past[-1].settings)
    @rule(method=st.sampled_from(["fcm", "flicm", "adaptive"]))
    def run_again(self, method):
        run(self.document, method=method)
        self.did(settings=fcm.Settings(method=method, merges=self.past[-1].settings.merges))

    @precondition(lambda self: self.past[-1].settings and not self.past[-1].settings.merges)
    @rule(pair=st.permutations([1, 2, 3]))
    def merge(self, pair):
        commit(self.document, self.document.segmentation.base.recipe.revised(merges=[pair[:2]]))
        self.did(settings=self.past[-1].settings.replace(merges=[pair[:2]]))

    @rule()
    def clear_fixes(self):
        fix(self.document, self.document.segmentation.fixes.items()[0], 0)
        self.did(fixes=0 * self.THEIRS)

    @rule()
    def hide_or_show(self):
        self.layer.visible = not self.layer.visible

    @rule(reopen=st.booleans())
    def save(self, reopen):
        path = self.document.work.save(self.out)
        self.document.show()
        self.saved = path, self.layer.data.copy(), self.past[-1]
        if reopen:
            self.begin_with(fcm.open_segmentation(path))

    @precondition(lambda self: self.saved)
    @rule()
    def run_the_cohort_again(self):
        path, labels, (used, fixes) = self.saved
        if fixes.any() or used != fcm.Settings(method="fcm"):
            assert shell("segment", self.image, "--out", self.out, "--classes", 2).code == 0
            assert np.array_equal(fcm.open_segmentation(path).labels, labels)

    @precondition(lambda self: self.document.state.by_hand and self.document.work.unsaved)
    @rule()
    def crash(self):
        copy = self.document.recovery
        recovery._writer.submit(int).result()
        self.begin_with(finish(recovery.recovered(copy.path, fcm.read(self.image))))
        copy.path.unlink()

    @invariant()
    def the_layers_show_the_base_and_every_fix(self):
        used, fixes = self.past[-1]
        work = self.document.work
        expected = np.where(fixes != 0, np.maximum(fixes, 0), self.THEIRS)
        if used:
            result = fcm.segment(PHANTOM.image, settings=used, fixes=fixes)
            expected = result.labels
            assert np.array_equal(self.document.outputs.membership(2).data, result.memberships[1])
            assert [
                (row.voxels, row.weighted_voxels, row.edited_voxels) for row in work.volumes()
            ] == [
                (row.voxels, pytest.approx(row.weighted_voxels), row.edited_voxels)
                for row in result.volumes()
            ]
        assert np.array_equal(self.layer.data, expected) and np.array_equal(work.labels, expected)
        assert np.array_equal(work.fixes, fixes)


TestEditing = Editing.TestCase
TestEditing.settings = settings(stateful_step_count=20, max_examples=settings().max_examples // 3)


def test_fixes_follow_their_class_through_a_change_of_count_and_its_undo():
    phantom = phantoms.patches((40, 44), 4, noise=0.02, seed=1)
    document = opened(phantom.image, n_classes=2)
    fix(document, [0, 1, 2], [2, add_class(document, "Lesion"), -1])
    run(document, n_classes=4)
    bright = np.bincount(phantom.truth[phantom.truth > 2]).argmax()
    assert document.layer.data[0, :3].tolist() == [bright, 5, 0]
    assert document.work.names[5] == "Lesion"
    document.layer.undo()
    assert document.work.fixes[0, :3].tolist() == [2, 3, -1]
    assert document.outputs.membership(4) is None


def test_fixes_names_and_refinements_follow_their_class_into_another_order():
    document = opened(balance=(0.2, 0, 0), cleanup=[{"action": "open", "label": 1}])
    fix(document, [0, 1, 2], [1, 2, 3])
    document.edit(LABELS, tools.with_class(document.segmentation, 1, "Pore"))
    rising = document.layer.data.copy()
    run(document, order="falling")
    assert np.array_equal(document.layer.data, 4 - rising)
    assert document.work.names == {1: "Class 1", 2: "Class 2", 3: "Pore"}


def test_fixes_keep_their_tissue_under_another_preset(head):
    image = np.where(head.truth > 0, head.image.max() - head.image, 0)[20:30]  # CSF is brightest.
    document, off = document_of(image), {"atlas": "off", "method": "adaptive"}
    for options in ({}, {"preset": "brain-t2", **off}, {"preset": "brain", **off}):
        commit(document, Recipe((Pass(settings=fcm.Settings.of(**options)),), image > 0))
        if not options:
            fix(document, [0], 3)
        else:
            assert document.work.names[document.work.fixes.flat[0]] == "CSF"


@pytest.mark.parametrize("name", [None, "Lesion"])
def test_a_drawn_class_and_its_examples_never_join_a_fitted_one(name):
    document = opened()
    fix(document, [0], label := add_class(document, name))
    document.layer_for(EXAMPLES).visible = True
    document.layer_for(EXAMPLES).data_setitem(voxel(1, 1, 1), label)
    run(document, n_classes=4)
    assert np.flatnonzero(document.layer.data == 5).tolist() == [0, 16 * 18 + 19]
    assert list(document.work.names.values()) == [
        *(f"Class {k}" for k in range(1, 5)),
        name or "Class 5",
    ]


def test_no_two_classes_get_one_name():
    document = opened()
    fix(document, [0], add_class(document, "signal"))
    with pytest.raises(fcm.InputError, match="has that name"):
        tools.with_class(document.segmentation, 1, "Signal")
    run(document, preset="fluorescence")
    assert (document.work.names, document.work.fixes.flat[0]) == ({1: "Background", 2: "Signal"}, 2)


def test_painting_before_a_run_stays_and_a_named_class_stays_apart():
    document = document_of(PHANTOM.image)
    layer = document.layer_for(LABELS)
    layer.data_setitem(voxel(0, 0, 0), 1)
    layer.data_setitem(voxel(0, 0, 1), 2)
    document.edit(LABELS, tools.with_class(document.segmentation, 1, "Tumour"))
    run(document)
    assert layer.data[0, 0, :2].tolist() == [4, 2] and document.work.names[4] == "Tumour"
    layer.undo()
    assert np.flatnonzero(layer.data).tolist() == [0, 1]


def test_a_run_over_another_tools_labels_keeps_what_their_fixes_mean(tmp_path):
    theirs = np.array([0, 30, 20, 10])[PHANTOM.truth].astype(np.uint8)
    theirs[0, :2, :2] = 2
    image = write_nifti(tmp_path / "a.nii", PHANTOM.image, AS_SHOWN)
    document = document_of(image)
    document.take(fcm.open_segmentation(write_nifti(tmp_path / "s.nii", theirs, AS_SHOWN), image))
    fix(document, [100, 101], [30, 2])
    first = document.work.save(tmp_path)
    run(document)
    assert document.work.fixes.flat[100:102].tolist() == [1, 4]
    assert document.work.save(tmp_path) != first and fcm.open_segmentation(first).labels.max() == 30


def test_more_strokes_than_the_history_holds_are_all_kept():
    document = opened()
    for index in range(130):
        document.layer.data_setitem(np.unravel_index([index], PHANTOM.image.shape), 4)
    for _ in range(130):
        document.layer.undo()
    run(document, method="flicm")
    assert np.flatnonzero(document.layer.data == 4).tolist() == list(range(30))


def test_a_scripts_edit_and_a_deleted_layer_lose_no_fix():
    document = opened()
    document.layer.data[0, 0, :4] = 4
    document.viewer.layers.remove(document.layer)
    run(document, method="flicm")
    assert document.layer.data[0, 0, :4].tolist() == [4] * 4


@pytest.mark.parametrize("undone", [1, 5])
def test_undoing_runs_brings_their_memberships_back(undone):
    document, seen = opened(), []
    for m in (1.5, 1.7, 1.9, 2.1, 2.3):
        seen.append(document.outputs.membership(1).data.copy())
        run(document, m=m)
    for _ in range(undone):
        document.layer.undo()
    assert np.array_equal(document.outputs.membership(1).data, seen[-undone])


def test_fixes_return_to_their_class_after_a_detour_through_fewer():
    document = opened()
    fix(document, [0, 1, 2], [1, 2, 3])
    for count in (2, 5, 3):
        run(document, n_classes=count)
    assert document.work.fixes[0, 0, :3].tolist() == [1, 2, 3]


def test_painting_a_merged_label_paints_the_class_that_it_joined():
    document = opened(merges=[(1, 3)])
    document.layer.paint((1, 8, 8), 1)
    assert set(document.work.fixes.flat) == {0, 3} and 1 not in document.layer.data
    document.layer.undo()
    assert not document.work.fixes.any()


@pytest.mark.parametrize(
    ("size", "scale", "axes"), [(1, (1, 1, 1), 2), (6, (1, 2, 1), 2), (7, (3, 1, 1.2), 3)]
)
def test_the_fix_brush_pins_exactly_what_naparis_brush_covers(size, scale, axes):
    document = opened()
    document.source.layer.scale = scale
    plain = document.viewer.add_labels(np.zeros(PHANTOM.image.shape, int), scale=scale)
    document.strokes[LABELS].brush_pins = True
    for layer in (plain, document.layer):
        layer.brush_size, layer.n_edit_dimensions, layer.mode = size, axes, "paint"
        layer.paint((1, 2.4, 8.6), 2)
    assert np.array_equal(document.work.fixes, plain.data)
