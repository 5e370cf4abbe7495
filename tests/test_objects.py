"""Parting, measuring and counting objects."""

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from shell import run, table
from skimage import draw, measure

import napari_fcm as fcm


def discs(zoom=1):
    """Five in a chain that touch, and one apart."""
    truth = np.zeros((60 * zoom, 130 * zoom), int)
    for number, place in enumerate(
        [(20, 15), (22, 34), (18, 53), (35, 62), (24, 78), (40, 110)], 1
    ):
        truth[draw.disk(np.multiply(place, zoom), 10.5 * zoom)] = number
    return truth


def picture(truth, seed=0):
    noise = np.random.default_rng(seed).normal(100, 4, truth.shape)
    return (noise + 200 * ndimage.gaussian_filter(1.0 * (truth > 0), 1)).astype(np.float32)


@pytest.mark.parametrize("zoom", [1, 4])
@pytest.mark.parametrize("look", [lambda _: None, picture, lambda truth: -picture(truth)])
def test_touching_discs_are_parted_at_any_size(zoom, look):
    truth = discs(zoom)
    found = fcm.objects(truth > 0, look(truth))
    assert found.max() == 6 and np.array_equal(found > 0, truth > 0)
    assert fcm.score(found, truth).accuracy > 0.97


def test_long_objects_stay_whole_and_a_dark_line_parts_what_has_no_neck():
    mask = np.zeros((120, 120), bool)
    mask[draw.ellipse(30, 60, 12, 34, rotation=0.3)] = mask[80:104, 30:80] = True
    image = picture(mask)
    assert fcm.objects(mask, image).max() == 2
    image[:, 54:57][70:] = 130
    found = fcm.objects(mask, np.dstack([image] * 3))
    assert found.max() == 3 and found[90, 45] != found[90, 65]


def test_balls_are_parted_across_thick_slices():
    z, y, x = np.ogrid[:30, :40, :40]
    balls = [(3 * z - at) ** 2 + (y - 20) ** 2 + (x - 20) ** 2 < 15**2 for at in (30, 56)]
    found = fcm.objects(balls[0] | balls[1], spacing=(3, 1, 1))
    assert found.max() == 2 and found[10, 20, 20] != found[19, 20, 20]


@given(st.integers(0, 999), st.lists(st.integers(2, 14), min_size=2, max_size=3), st.floats(0, 1))
def test_any_mask_gives_connected_objects_numbered_without_gaps(seed, shape, share):
    rng = np.random.default_rng(seed)
    mask, image = rng.random(shape) < share, rng.random(shape)
    found = fcm.objects(mask, image)
    assert not found[~mask].any() and found.any() == mask.any()
    rows = fcm.object_table(found, image)
    assert [row["id"] for row in rows] == list(range(1, found.max() + 1))
    assert sum(row["voxels"] for row in rows) == np.count_nonzero(found)


@pytest.mark.parametrize("spacing", [(0.5, 2), (3, 1, 0.5)])
def test_the_table_agrees_with_scikit_image(spacing):
    numbered = np.zeros((12, 20, 24)[-len(spacing) :], int)
    numbered[..., 2:9, 3:20] = 7
    image = np.random.default_rng(0).random((*numbered.shape, 2))
    (row,), (own,) = (
        fcm.object_table(numbered, image, spacing),
        measure.regionprops(numbered, image, spacing=spacing),
    )
    assert [row[key] for key in ("id", "y", "x", "size", "length", "width", "mean_2")] == (
        pytest.approx(
            [
                7,
                5,
                11,
                own.area,
                own.axis_major_length,
                own.axis_minor_length,
                own.intensity_mean[1],
            ]
        )
    )
    assert row["on_edge"] == (len(spacing) == 3)


def test_time_points_are_counted_apart():
    found = fcm.objects(np.stack([discs() > 0] * 2), frame_axes=0)
    rows = fcm.object_table(found, frame_axes=0)
    assert [(row["frame"], row["id"]) for row in rows] == [(k // 6, k + 1) for k in range(12)]


@pytest.mark.parametrize("shape", [(200, 220), (12, 64, 64)])
@pytest.mark.parametrize("kind", ["camera", "photons", "few photons", "uneven"])
def test_fluorescence_finds_nothing_in_noise_but_finds_one_spot_in_it(shape, kind):
    rng = np.random.default_rng(0)
    noise = {
        "camera": rng.normal(100, 5, shape),
        "photons": rng.poisson(20, shape),
        "few photons": rng.poisson(0.2, shape),
        "uneven": rng.normal(100, 5, shape) + np.linspace(0, 30, shape[-1]),
    }[kind].astype(float)
    assert (fcm.segment(noise, preset="fluorescence").labels == 1).all()
    noise[..., 30:35, 30:35] += 8 * np.diff(noise).std()
    assert (fcm.segment(noise, preset="fluorescence").labels[..., 32, 32] == 2).all()


def test_a_batch_writes_objects_and_counts(tmp_path):
    paths, out = [tmp_path / name for name in ("cells.tif", "empty.tif")], tmp_path / "out"
    for path, truth in zip(paths, (discs(), 0 * discs()), strict=True):
        tifffile.imwrite(path, picture(truth))
    assert run("segment", *paths, "--preset", "fluorescence", "--out", out).code == 0
    assert [(row["name"], row["objects"]) for row in table(out, "counts.csv")] == [
        ("Signal", "6"),
        ("Signal", "0"),
    ]
    expected = fcm.objects(tifffile.imread(out / "cells_labels.tif") == 2, picture(discs()))
    assert np.array_equal(tifffile.imread(out / "cells_objects.tif"), expected)
    assert len(table(out, "cells_objects.csv")) == 6
    run("segment", *paths, "--preset", "fluorescence", "--objects", 0, "--out", out)
    assert not table(out, "counts.csv") and not list(out.glob("*_objects.*"))
    assert "no class 9" in run("segment", paths[0], "--objects", 9, "--out", out).text
