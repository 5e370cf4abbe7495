"""Models that are learned from examples, and their use on other images."""

import json
import tracemalloc

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from shell import run, table

import napari_fcm as fcm
from napari_fcm.analysis import phantoms
from napari_fcm.core import tiling
from napari_fcm.core.methods import METHODS
from napari_fcm.core.presets import PRESETS
from napari_fcm.priors.looks import edges
from napari_fcm.priors.looks.pyramid import Pyramid, Scales


def strokes(truth, step=12):
    """Lines within each class, which keep away from its borders."""
    inner = ndimage.minimum_filter(truth, 5) == ndimage.maximum_filter(truth, 5)
    examples = np.zeros_like(truth)
    examples[..., ::step, :] = (truth * inner)[..., ::step, :]
    return examples


def cells(seed, share=0.25, shape=(128, 144)):
    """Bright blobs on a dark field, as a camera gives them, and their truth."""
    rng = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(rng.normal(size=shape), 5)
    truth = (field > np.quantile(field, 1 - share)).astype(np.uint8) + 1
    return rng.normal(np.array([0, 100, 220])[truth], 12).astype(np.float32), truth


@pytest.fixture(scope="module")
def model():
    image, truth = cells(0)
    return fcm.learn(image, strokes(truth), spacing=0.5, class_names=["Field", "Nucleus"])


def test_a_class_can_have_two_looks():
    phantom = phantoms.patches((96, 96), noise=0.08)
    truth = np.where(phantom.truth == 2, 2, 1)
    result = fcm.segment(phantom.image, examples=np.where(strokes(phantom.truth), truth, 0))
    assert (result.labels == truth).mean() > 0.98 and len(result.memberships) == 2
    np.testing.assert_allclose(result.memberships.sum(axis=0), 1, atol=1e-5)
    assert np.array_equal(result.memberships.argmax(axis=0) + 1, result.labels)


def test_texture_in_one_channel_of_three_tells_classes_of_one_colour_apart():
    truth, rng = phantoms.patches((160, 160), 2).truth, np.random.default_rng(0)
    image = rng.normal(0, 1, (160, 160, 3)) * (1000, 1, 0.01)
    image[..., 2] *= np.where(truth == 2, 3, 1)
    labels = fcm.segment(image, examples=strokes(truth), channel_axis=-1).labels
    assert (labels == truth).mean() > 0.93


@pytest.mark.parametrize(
    "options",
    [*({"method": name} for name in METHODS), *({"preset": name} for name in PRESETS)],
    ids=str,
)
def test_class_k_is_what_was_painted_as_k(options):
    image, truth = cells(1)
    swapped = 3 - truth
    result = fcm.segment(image, 2, examples=strokes(swapped), auto_mask="none", **options)
    assert (result.labels == swapped).mean() > 0.9


def test_a_hand_drawn_class_is_taught_and_an_unpainted_one_stays_empty(flat):
    truth = np.array([0, 1, 2, 4])[flat.truth]
    result = fcm.segment(flat.image, 3, examples=strokes(truth, 6))
    assert (result.labels == truth).mean() > 0.98 and not result.memberships[2].any()
    assert result.warnings == () and result.learned.labels == (1, 2, 4)


@pytest.mark.parametrize("others", ["empty", "many"])
def test_channels_that_add_nothing_do_no_harm(others):
    (image, truth), rng = cells(0), np.random.default_rng(0)
    extra = [0 * image] * 3 if others == "empty" else image + rng.normal(size=(20, *image.shape))
    result = fcm.segment(np.stack([image, *extra]), channel_axis=0, examples=strokes(truth))
    assert (result.labels == truth).mean() > 0.99


def test_a_model_without_a_voxel_size_is_never_resampled():
    image, truth = cells(0)
    model = fcm.learn(image, strokes(truth))
    plain, sized = (fcm.segment(image, model=model, spacing=each) for each in (None, 0.1))
    assert np.array_equal(plain.memberships, sized.memberships)


def test_examples_are_learn_on_that_image(model):
    image, truth = cells(0)
    examples = strokes(truth)
    direct = fcm.segment(image, examples=examples, spacing=0.5)
    reused = fcm.segment(image, model=model, examples=examples, spacing=0.5)
    assert np.array_equal(direct.memberships, reused.memberships)


@pytest.mark.parametrize(("gain", "offset"), [(1, 0), (1.3, 0), (0.4, 0), (256, 0), (2, 900)])
@pytest.mark.parametrize("share", [0.03, 0.25, 0.7])
def test_another_exposure_of_a_sparse_or_crowded_field(model, gain, offset, share):
    image, truth = cells(2, share)
    untaught = fcm.segment(cells(0)[0], 2)
    for result in (
        fcm.segment(gain * image + offset, model=model),
        untaught.apply(gain * image + offset),
    ):
        assert (result.labels == truth).mean() > 0.98


@pytest.mark.parametrize("gain", [1, 1.3])
def test_an_empty_field_stays_empty(model, gain):
    assert (fcm.segment(gain * cells(3, 0)[0], model=model).labels == 1).all()


@pytest.mark.parametrize("zoom", [0.5, 2])
def test_another_voxel_size(zoom):
    """Only their size tells the two kinds of disc apart."""

    def discs(zoom):
        y, x = np.indices((int(256 * zoom),) * 2) / zoom
        large = (np.hypot(y % 64 - 32, x % 64 - 32) < 14) & (x < 128)
        small = (np.hypot(y % 32 - 16, x % 32 - 16) < 5) & (x > 128)
        return ndimage.gaussian_filter(1.0 * (large | small), zoom), 1 + large + 2 * small

    image, truth = discs(1)
    model = fcm.learn(image, truth * (np.arange(256) < 128)[:, None], spacing=0.5)
    image, truth = discs(zoom)
    found = fcm.segment(image, model=model, spacing=0.5 / zoom).labels
    assert min((found[truth == k] == k).mean() for k in (1, 2, 3)) > 0.85


def test_several_images_teach_together():
    (first, one), (second, two) = cells(4), cells(5)
    model = fcm.learn([first, 3 * second], [strokes(one) * (one == 1), strokes(two) * (two == 2)])
    image, truth = cells(6)
    assert (fcm.segment(image, model=model).labels == truth).mean() > 0.98


def test_a_flat_model_labels_each_slice_of_a_stack(model):
    stack = np.stack([cells(seed)[0] for seed in (7, 8, 9)])
    found = fcm.segment(stack, model=model).labels
    assert np.array_equal(found, fcm.segment(stack, model=model, frame_axes=0).labels)
    assert (found[1] == cells(8)[1]).mean() > 0.98


def test_nothing_outside_the_mask_has_any_effect():
    (image, truth), mask = cells(0), np.ones((128, 144), bool)
    mask[:, 90:] = False
    first, second = (
        fcm.segment(np.where(mask, image, fill), mask=mask, examples=strokes(truth))
        for fill in (np.nan, 1e9)
    )
    assert np.array_equal(first.memberships, second.memberships)
    assert not first.labels[~mask].any() and (first.labels == truth)[mask].mean() > 0.98


def test_balance_and_m_act_on_a_model(model):
    image = cells(2)[0]
    plain, more, soft = (
        fcm.segment(image, model=model, **each) for each in ({}, {"balance": (0, 1)}, {"m": 3})
    )
    assert (more.labels >= plain.labels).all() and (more.labels > plain.labels).any()
    roots = np.sqrt(plain.memberships)
    np.testing.assert_allclose(soft.memberships, roots / roots.sum(axis=0), atol=1e-5)


@pytest.mark.parametrize(
    ("shape", "spacing"), [((700, 600), 0.5), ((700, 600), 0.36), ((150, 40, 170), (1, 1, 0.4))]
)
def test_blocks_give_the_labels_of_one_piece(tmp_path, monkeypatch, model, shape, spacing):
    monkeypatch.setattr(tiling, "CHUNK", 30 if len(shape) == 2 else 50)
    image, truth = cells(1, shape=shape)
    taught = {"model": model} if len(shape) == 2 else {"examples": strokes(truth)}
    stores = tmp_path / "labels.zarr", tmp_path / "memberships.zarr"
    fcm.segment_blocks(image, *stores, spacing=spacing, **taught)
    whole = fcm.segment(image, spacing=spacing, **taught)
    np.testing.assert_allclose(fcm.read(stores[1]).channels, whole.memberships, atol=1e-5)


def test_memory_is_far_below_features_times_voxels():
    image, truth = cells(0, shape=(1024, 1024))
    examples = strokes(truth, 200)
    fcm.segment(image[:64], examples=examples[:64])
    tracemalloc.start()
    features = len(fcm.segment(image, examples=examples).learned.hidden[0])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.4 * features * image.nbytes


@given(st.integers(0, 99), st.lists(st.integers(1, 23), min_size=3, max_size=3), st.floats(1, 5))
def test_the_tiled_network_is_the_plain_one_on_the_features(seed, shape, thickness):
    rng = np.random.default_rng(seed)
    scales = Scales((thickness if seed % 2 else np.inf, 1, 1), 4)
    pyramid = Pyramid(rng.random((2, *shape), np.float32), scales, 3)
    features = pyramid.at(np.indices(shape).reshape(3, -1))
    sizes = (16, features.shape[1]), 16, (3, 16), 3
    hidden, biases, outputs, last = network = [rng.normal(0, 0.3, n).astype("f4") for n in sizes]
    odds = np.exp(np.maximum(features @ hidden.T + biases, 0) @ outputs.T + last).T
    found = pyramid.probabilities(tuple(slice(0, n) for n in shape), *network)
    np.testing.assert_allclose(found.reshape(3, -1), odds / odds.sum(axis=0), atol=1e-4)


def test_the_finest_features_are_those_of_the_textbook():
    image = np.random.default_rng(0).random((9, 11), np.float32)
    smooth = ndimage.correlate(image, np.outer([1, 2, 1], [1, 2, 1]) / 16, mode="nearest")
    around = smooth[3:6, 4:7]
    yy, xx = around[:, 1] @ (1, -2, 1), around[1] @ (1, -2, 1)
    xy = np.array([-1, 0, 1]) @ around @ (-1, 0, 1) / 4
    slope = np.hypot(*(each[1, 1] for each in np.gradient(around)))
    expected = (
        smooth[4, 5],
        image[4, 5],
        slope**0.5,
        *np.linalg.eigvalsh([[yy, xy], [xy, xx]])[::-1],
    )
    pyramid = Pyramid(image[None, None], Scales((np.inf, 1, 1), 3), 3)
    np.testing.assert_allclose(pyramid.at(np.c_[[0, 4, 5]])[0, :5], expected, atol=1e-5)


def test_probabilities_spread_up_to_an_edge_and_not_over_it():
    image, shares = np.zeros((2, 1, 1, 20, 40), np.float32)
    image[..., 20:], shares[..., 15:20] = 1, 1
    spread = edges.followed(shares, image, Scales((np.inf, 1, 1), 5), 1e-3)[0, 0, 10]
    assert spread[10] > 0.1 and spread[20:].max() < 1e-4


def test_a_model_is_a_small_file_of_numbers_that_carries_its_classes(tmp_path, model):
    model.save(path := tmp_path / "cells.fcm")
    assert json.loads(path.read_text())["model_format"] == 1 and path.stat().st_size < 30_000
    assert fcm.load_model(path) == model
    rows = fcm.segment(cells(2)[0], model=model).volumes()
    assert [row.name for row in rows] == ["Field", "Nucleus"]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda text: text[:900], "cut short"),
        (lambda text: "[1]", "no model"),
        (lambda text: text.replace('"model_format":1', '"model_format":7'), "version 7"),
        (lambda text: text.replace('"levels":5', '"levels":6'), "hidden needs"),
        (lambda text: text.replace('"origin":[', '"origin":[NaN,'), "damaged"),
    ],
)
def test_a_damaged_model_is_refused(tmp_path, model, spoil, cause):
    (path := tmp_path / "a.fcm").write_text(spoil(model.model_dump_json()))
    with pytest.raises(fcm.InputError, match=cause):
        fcm.load_model(path)


def test_refusals(model, solid):
    image, truth = cells(0)
    in_3d = fcm.learn(solid.image, solid.truth)
    for call, cause in [
        (lambda: fcm.segment(np.stack([image] * 3), channel_axis=0, model=model), "1 channel"),
        (lambda: fcm.segment(solid.image, 2, model=in_3d), "has 3 classes"),
        (lambda: fcm.segment(image, model=model, spacing=500), "voxel size"),
        (lambda: fcm.segment(image, model=in_3d), "taught in 3D"),
        (lambda: fcm.segment(image, model="cells.fcm"), "load_model"),
        (lambda: fcm.learn(image, truth == 2), "two classes"),
        (lambda: fcm.learn([image, image], [truth]), "list of 2"),
        (lambda: fcm.learn(image, truth[1:]), "shape"),
        (lambda: fcm.learn(0 * image, truth), "constant"),
        (lambda: fcm.segment(image, model=model).boundaries, "borders"),
    ]:
        with pytest.raises(fcm.InputError, match=cause):
            call()


def test_the_shell_applies_a_model(tmp_path, model):
    model.save(tmp_path / "cells.fcm")
    tifffile.imwrite(path := tmp_path / "a.tif", image := 1.3 * cells(2)[0])
    assert run("segment", path, "--model", tmp_path / "cells.fcm", "--out", tmp_path).code == 0
    expected = fcm.segment(image, model=model).labels
    assert np.array_equal(tifffile.imread(tmp_path / "a_labels.tif"), expected)
    assert [row["name"] for row in table(tmp_path)] == ["Field", "Nucleus"]
    assert fcm.load_model(tmp_path / "a_settings.json") == model
