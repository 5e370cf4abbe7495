"""Oversized volumes, locally and on a cluster."""

import os

import dask.array as da
import numpy as np
import psutil
import pytest
import zarr
from distributed import Client, LocalCluster, SchedulerPlugin
from scans import blocks as block_values
from scans import write_nifti
from shell import run, table

import napari_fcm as fcm
from napari_fcm.analysis import phantoms
from napari_fcm.core import tiling
from napari_fcm.core.methods import METHODS
from napari_fcm.pipeline import blocks


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(tiling, "CHUNK", 24)
    monkeypatch.setattr(blocks, "LAZY_VOXELS", 1000)


@pytest.fixture(scope="module")
def volume():
    return phantoms.patches((40, 50, 70), noise=0.2).image + 1


@pytest.mark.parametrize(
    "options",
    [{"method": name} for name in METHODS]
    + [
        {"bias": True},
        {"preset": "fluorescence"},
        {"filter": "gaussian", "equalize": True, "edges": True},
    ],
    ids=str,
)
def test_blocks_agree_with_one_piece_and_show_no_seams(tmp_path, small_blocks, volume, options):
    mask = np.ones(volume.shape, bool)
    mask[:30, :30, :50] = False
    whole = fcm.segment(volume, mask=mask, **options)
    fcm.segment_blocks(
        da.from_array(volume, 17), tmp_path / "l.zarr", tmp_path / "m.zarr", mask=mask, **options
    )
    agrees = np.asarray(fcm.read(tmp_path / "l.zarr").channels[0]) == whole.labels
    assert agrees.mean() >= 0.999
    assert min(agrees[23:25].mean(), agrees[:, 23:25].mean(), agrees[..., 47:49].mean()) >= 0.999
    assert (
        np.abs(np.asarray(fcm.read(tmp_path / "m.zarr").channels) - whole.memberships).mean() < 1e-3
    )


def test_a_fit_on_patches_serves_the_whole_volume(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "FIT_VOXELS", 1 << 18)
    phantom = phantoms.patches((100, 150, 160), noise=0.05)
    image = (phantom.image + 1) * np.linspace(0.8, 1.2, 160)
    fcm.segment_blocks(image, tmp_path / "l.zarr", bias=True)
    assert (np.asarray(fcm.read(tmp_path / "l.zarr").channels[0]) == phantom.truth).mean() > 0.999


@pytest.mark.parametrize("shape", [(2, 30, 40, 60), (300, 500)])
def test_the_shell_takes_a_large_zarr_in_blocks(tmp_path, small_blocks, shape):
    zarr.create_array(tmp_path / "a.zarr", data=block_values(shape))
    assert run("segment", tmp_path / "a.zarr", "--out", tmp_path, "--method", "fcm").code == 0
    assert np.array_equal(
        fcm.read(tmp_path / "a_labels.ome.zarr").channels[0].compute(), block_values(shape) // 100
    )
    assert sum(int(row["voxels"]) for row in table(tmp_path)) == np.prod(shape)


def test_a_nifti_too_large_for_memory_keeps_its_voxel_order(tmp_path, small_blocks, monkeypatch):
    monkeypatch.setattr("napari_fcm.io.formats.nifti.fits_in_memory", lambda n_bytes: False)
    values = block_values((30, 40, 55))
    scan = write_nifti(tmp_path / "a.nii", values, np.eye(4)[:, [1, 2, 0, 3]])
    assert run("segment", scan, "--out", tmp_path, "--method", "fcm").code == 0
    assert np.array_equal(
        fcm.read(tmp_path / "a_labels.ome.zarr").channels[0].compute(), values.T // 100
    )


def test_a_cluster_finishes_although_a_worker_is_killed(tmp_path, small_blocks):
    values = block_values((96, 96, 192))
    zarr.create_array(tmp_path / "a.zarr", data=values, chunks=(32, 32, 32))
    scans = [write_nifti(tmp_path / f"s{seed}.nii", block_values(seed=seed)) for seed in range(3)]
    out, killed = tmp_path / "out", []
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with LocalCluster(**options) as cluster, Client(cluster, set_as_default=False) as client:
        pids = client.run(os.getpid)

        class Killer(SchedulerPlugin):
            def transition(self, key, start, finish, *_, worker=None, **about):
                if "label_block" in str(key) and finish == "memory" and not killed:
                    killed.append(worker)
                    psutil.Process(pids[worker]).kill()

        cluster.scheduler.add_plugin(Killer())
        done = run(
            "segment",
            tmp_path / "a.zarr",
            *scans,
            "--out",
            out,
            "--method",
            "fcm",
            "--scheduler",
            cluster.scheduler_address,
        )
    assert (done.code, len(killed)) == (0, 1)
    assert np.array_equal(fcm.read(out / "a_labels.ome.zarr").channels[0].compute(), values // 100)
    assert sum(int(row["voxels"]) for row in table(out)) == values.size + 3 * block_values().size


def test_a_small_mask_in_a_large_volume_is_found(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "FIT_VOXELS", 1 << 16)
    values, mask = block_values((160,) * 3), np.zeros((160,) * 3, bool)
    mask[70:90, 70:90, 70:90] = True
    fcm.segment_blocks(
        da.from_array(values), tmp_path / "l.zarr", mask=da.from_array(mask), method="fcm"
    )
    assert np.array_equal(fcm.read(tmp_path / "l.zarr").channels[0].compute(), mask * values // 100)
