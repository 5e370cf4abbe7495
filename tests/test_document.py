"""Fixes under napari's own painting and undo, on a viewer without a window."""

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from napari.components import ViewerModel

import napari_fcm as fcm
from napari_fcm.analysis import phantoms
from napari_fcm.core.types import finish
from napari_fcm.pipeline.passes import Pass
from napari_fcm.viewer import tools
from napari_fcm.viewer.document import Document
from napari_fcm.viewer.run import Run
from napari_fcm.viewer.source import Source

PHANTOM = phantoms.patches((3, 16, 18), noise=0.15)
VOXELS = st.tuples(*(st.integers(0, size - 1) for size in PHANTOM.image.shape))


def commit(document, work):
    list(document.commit(Run(work, finish(work.automatic()))))


def run(document, **options):
    step = Pass(settings=document.carried(fcm.Settings.of(**options)))
    commit(document, document.source.work((step,)))


def opened(image=PHANTOM.image):
    viewer = ViewerModel()
    document = Document(viewer, Source.of(viewer.add_image(image)))
    run(document, method="fcm")
    return document


class Editing(RuleBasedStateMachine):
    """The model is a stack of (settings, fixes), with one entry for each of the user's actions."""

    def __init__(self):
        super().__init__()
        self.document = opened()
        self.layer = self.document.layer
        self.past, self.future = (
            [(self.document.run.settings, np.zeros(PHANTOM.image.shape, int))],
            [],
        )

    def did(self, fixes=None):
        fixes = self.past[-1][1] if fixes is None else fixes
        self.past, self.future = [*self.past, (self.document.run.settings, fixes)], []

    @rule(voxel=VOXELS, label=st.integers(0, 4), tool=st.sampled_from(["paint", "fill"]))
    def paint_fill_or_erase(self, voxel, label, tool):
        before = self.layer.data.copy()
        label = dict(self.past[-1][0].merges).get(label, label)
        getattr(self.layer, tool)(voxel, label)
        if (changed := self.layer.data != before).any():
            self.did(np.where(changed, label or -1, self.past[-1][1]))

    @rule(voxel=VOXELS)
    def confirm(self, voxel):
        fixes = self.past[-1][1].copy()
        fixes[voxel] = int(self.layer.data[voxel]) or -1
        self.document.fix(np.array([np.ravel_multi_index(voxel, fixes.shape)]), fixes[voxel])
        self.did(fixes)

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

    @rule(method=st.sampled_from(["fcm", "flicm", "adaptive"]))
    def run_again(self, method):
        self.document.sync()
        run(self.document, method=method)
        self.did()

    @precondition(lambda self: not self.past[-1][0].merges)
    @rule(pair=st.permutations([1, 2, 3]))
    def merge(self, pair):
        self.document.sync()
        commit(self.document, tools.revised(self.document.run.work, merges=[pair[:2]]))
        self.did()

    @rule()
    def clear_fixes(self):
        self.document.clear_fixes()
        self.did(0 * self.past[-1][1])

    @rule()
    def hide_or_show(self):
        """A hidden layer announces no undo at all."""
        self.layer.visible = not self.layer.visible

    @invariant()
    def the_layer_shows_the_run_and_every_fix(self):
        run_settings, fixes = self.past[-1]
        expected = fcm.segment(PHANTOM.image, settings=run_settings, fixes=fixes)
        assert np.array_equal(self.layer.data, expected.labels)
        if self.layer.visible:
            _, result = self.document.snapshot()
            assert np.array_equal(self.document.fixes, fixes)
            assert np.array_equal(result.memberships[:3], expected.memberships[:3])
            assert np.array_equal(self.document.outputs.membership(2).data, expected.memberships[1])


TestEditing = Editing.TestCase
TestEditing.settings = settings(stateful_step_count=25)


def test_fixes_follow_their_class_through_a_change_of_count_and_its_undo():
    phantom = phantoms.patches((40, 44), 4, noise=0.02, seed=1)
    document = opened(phantom.image)
    run(document, method="fcm", n_classes=2)
    tools.set_class(document, tools.add_class(document), name="Lesion")
    document.fix(np.array([0, 1, 2]), np.array([2, 3, -1]))
    run(document, method="fcm", n_classes=4)
    bright = np.bincount(phantom.truth[phantom.truth > 2]).argmax()
    assert document.layer.data[0, :3].tolist() == [bright, 5, 0]
    assert document.run.settings.name(5) == "Lesion"
    document.layer.undo()
    assert document.fixes[0, :3].tolist() == [2, 3, -1]
    assert document.outputs.membership(4) is None


def test_more_strokes_than_napari_remembers_are_all_kept():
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
    document.sync()
    document.outputs.viewer.layers.remove(document.layer)
    run(document, method="flicm")
    assert document.layer.data[0, 0, :4].tolist() == [4] * 4


@pytest.mark.parametrize("undone", [1, 5])
def test_undoing_runs_brings_their_memberships_back(undone):
    document, seen = opened(), []
    for m in (1.5, 1.7, 1.9, 2.1, 2.3):
        seen.append(document.outputs.membership(1).data.copy())
        run(document, method="fcm", m=m)
    for _ in range(undone):
        document.layer.undo()
    assert np.array_equal(document.outputs.membership(1).data, seen[-undone])


def test_fixes_return_to_their_class_after_a_detour_through_fewer():
    document = opened()
    document.fix(np.array([0, 1, 2]), np.array([1, 2, 3]))
    for count in (2, 5, 3):
        run(document, method="fcm", n_classes=count)
    assert document.fixes[0, 0, :3].tolist() == [1, 2, 3]


def test_painting_a_merged_label_paints_the_class_that_it_joined():
    document = opened()
    commit(document, tools.revised(document.run.work, merges=[(1, 3)]))
    document.layer.paint((1, 8, 8), 1)
    assert set(document.snapshot()[0].fixes.flat) == {0, 3}
    document.layer.undo()
    assert document.snapshot()[0].fixes is None
