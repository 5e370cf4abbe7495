"""One image, its settings and its corrections give one result in every interface."""

import numpy as np
import pytest
import zarr
from shell import run, table
from window import click, wait_until

import napari_fcm as fcm
from napari_fcm.analysis import phantoms
from napari_fcm.core import tiling
from napari_fcm.pipeline import blocks
from napari_fcm.viewer.outputs import EXAMPLES, PREVIEW

COLUMNS = ("voxels", "weighted_voxels", "mean_intensity", "edited_voxels")


def stored(folder, kind):
    (path,) = folder.glob(f"*_{kind}.*")
    return np.asarray(fcm.read(path).channels)


@pytest.mark.parametrize("in_blocks", [False, True])
def test_python_the_panel_the_shell_batch_and_blocks_agree(
    window, tmp_path, monkeypatch, in_blocks
):
    phantom = phantoms.patches((20, 50, 60), noise=0.16)
    image, path = phantom.image, tmp_path / "a.zarr"
    zarr.create_array(path, data=image, chunks=(16, 16, 16))
    monkeypatch.setattr(tiling, "CHUNK", 16)
    if in_blocks:
        monkeypatch.setattr(blocks, "LAZY_VOXELS", 1000)
    window.open(path)
    labels, correct = window.segment(method="fcm_s1", alpha="0.5"), window.panel.correct
    assert isinstance(labels.data, np.ndarray) != in_blocks
    correct.classes.sliders[2].setValue(15)
    correct.shaping.clean(None)
    window.settle()
    settings = {
        "method": "fcm_s1",
        "alpha": 0.5,
        "balance": (0, 0.15, 0),
        "cleanup": [{"action": "remove-islands", "size": 20}],
    }

    def check(folder, expected):
        assert np.array_equal(stored(folder, "labels")[0], expected.labels)
        np.testing.assert_allclose(stored(folder, "memberships"), expected.memberships, atol=1e-4)
        assert [[float(row[name]) for name in COLUMNS] for row in table(folder)] == [
            pytest.approx([getattr(row, name) for name in COLUMNS], rel=1e-4)
            for row in expected.volumes()
        ]

    batch = window.viewer.window.add_plugin_dock_widget("napari-fcm", "Batch")[1]
    batch.inputs.addItem(str(path))
    batch.out.value = tmp_path / "batch"
    click(batch, "Run batch")
    wait_until(lambda: batch.results)
    check(tmp_path / "batch", fcm.segment(image, **settings))

    examples, fixes = np.zeros((2, *image.shape), int)
    examples[10] = phantom.truth[10]
    fixes[9, 12:20, 28:36], fixes[15:17, 3:6, 3:6] = 4, -1
    for label in (1, 2, 3):
        window.document.layer_for(EXAMPLES).data_setitem(np.nonzero(examples == label), label)
    for label in (4, -1):
        labels.data_setitem(np.nonzero(fixes == label), max(label, 0))
    expected = fcm.segment(image, examples=examples, fixes=fixes, **settings)
    window.panel.previewer.checkbox.value = True
    window.settle()
    assert np.array_equal(window.document.outputs.get(PREVIEW).data[9], expected.labels[9])
    assert np.array_equal(window.segment().data, expected.labels)
    counts = [row.voxels for row in expected.volumes()]
    wait_until(lambda: [row["voxels"] for row in window.panel.inspect.volumes.records] == counts)
    window.panel.saving.folder.value = tmp_path / "panel"
    window.click("Save")
    check(tmp_path / "panel", expected)

    saved = tmp_path / "panel" / "a_settings.json"
    assert run("segment", path, "--settings", saved, "--out", tmp_path / "shell").code == 0
    check(tmp_path / "shell", expected)
    fcm.open_segmentation(saved).save(tmp_path / "python")
    check(tmp_path / "python", expected)
    stores = (
        tmp_path / "shell" / f"b_{kind}.zarr" for kind in ("block-labels", "block-memberships")
    )
    fcm.segment_blocks(zarr.open(path), *stores, examples=examples, fixes=fixes, **settings)
    assert np.array_equal(stored(tmp_path / "shell", "block-labels")[0], expected.labels)
    assert np.array_equal(stored(tmp_path / "shell", "block-memberships")[3], fixes == 4)


def test_a_second_scan_is_scaled_alike_in_the_panel_and_the_shell(window, tmp_path, solid):
    paths = [tmp_path / name for name in ("b.zarr", "a.zarr")]
    for path, data in zip(paths, (1000 * np.maximum(solid.image, 0.5), solid.image), strict=True):
        zarr.create_array(path, data=data)
        window.open(path)
    window.panel.sources.extras.ticked = window.viewer.layers[:1]
    run("segment", paths[1], "--channel", paths[0], "--method", "fcm", "--out", tmp_path)
    assert np.array_equal(window.segment(method="fcm").data, stored(tmp_path, "labels")[0])
