"""The default method, the bias field, presets and brain masks, on generated images."""

import numpy as np
import pytest
from scipy import ndimage
from skimage.util import random_noise

import napari_fcm as fcm
from napari_fcm.analysis import phantoms
from napari_fcm.core.methods import METHODS


def error(result, truth):
    return (result.labels != truth)[truth > 0].mean()


def dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def test_brain_preset_halves_plain_fcms_error():
    head = phantoms.head((80, 100, 84), noise=0.07, bias=0.4)
    layout = {"mask": head.truth, "spacing": head.spacing}
    result = fcm.segment(head.image, preset="brain-t1", **layout)
    assert (
        error(result, head.truth)
        < error(fcm.segment(head.image, method="fcm", **layout), head.truth) / 2
    )
    assert [result.settings.name(k) for k in (1, 2, 3)] == ["CSF", "Grey matter", "White matter"]
    assert fcm.Settings().name(1) == "Class 1"


def test_t2_and_t1_with_t2_number_the_tissues_alike(head):
    rng = np.random.default_rng(0)
    t2 = ndimage.gaussian_filter(np.array([0, 3.0, 1.7, 1])[head.truth], 0.45) + rng.normal(
        0, 0.07, head.truth.shape
    )
    layout = {"mask": head.truth, "spacing": head.spacing}
    t1_error = error(fcm.segment(head.image, preset="brain-t1", **layout), head.truth)
    both = fcm.segment(np.stack([head.image, t2]), preset="brain-t1", channel_axis=0, **layout)
    assert error(both, head.truth) < t1_error + 0.01
    assert error(fcm.segment(t2, preset="brain-t2", **layout), head.truth) < t1_error + 0.02
    assert both.bias_field.shape == (2, *head.truth.shape)


@pytest.mark.parametrize("method", METHODS)
def test_bias_correction_helps_every_method_and_harms_none(method):
    phantom = phantoms.patches((128, 128), noise=0.04, seed=1)
    gain = np.linspace(0.7, 1.3, 128) * np.ones((128, 1))
    plain = fcm.segment(phantom.image + 0.5, method=method)
    corrected = fcm.segment((phantom.image + 0.5) * gain, method=method, bias=True)
    unbiased = fcm.segment(phantom.image + 0.5, method=method, bias=True)
    assert plain.bias_field is None
    assert (
        max(error(corrected, phantom.truth), error(unbiased, phantom.truth))
        < error(plain, phantom.truth) + 0.01
    )
    assert np.abs(corrected.bias_field - gain).mean() < 0.01


@pytest.mark.parametrize(
    ("noise", "least"),
    [
        ({"mode": "gaussian", "var": 0.03}, 0.99),
        ({"mode": "gaussian", "var": 0.15}, 0.97),
        ({"mode": "s&p", "amount": 0.3}, 0.985),
    ],
)
def test_heavy_noise_needs_no_tuning(noise, least):
    truth = phantoms.patches(seed=2).truth
    assert 1 - error(fcm.segment(random_noise((truth - 1) / 3, rng=0, **noise)), truth) > least


@pytest.mark.parametrize("noise", [0, 0.02])
def test_clean_images_keep_thin_lines_and_corners(noise):
    truth = np.ones((96, 96), np.uint8)
    truth[10:40, 10:40], truth[60, 5:90], truth[5:55, 70], truth[85, 20] = 2, 3, 2, 3
    truth[np.arange(65, 90), np.arange(40, 65)] = 3
    image = truth + np.random.default_rng(0).normal(0, noise, truth.shape)
    assert np.array_equal(fcm.segment(image).labels, truth)


def test_memberships_doubt_borders_and_not_extremes():
    image = np.repeat([0, 0.5, 1.0], [40, 1, 40]) * np.ones((40, 1))
    image[5:8, 70:73] = 1.6
    doubt = fcm.uncertainty(fcm.segment(image, 2).memberships)
    assert doubt[20, 40] > 0.9
    assert doubt[20, 10] < 0.01 and doubt[6, 71] < 0.01


def test_fluorescence_finds_dim_and_bright_objects_under_uneven_light():
    rng = np.random.default_rng(0)
    y, x = np.indices((200, 200))
    truth, signal = np.zeros((200, 200), bool), np.zeros((200, 200))
    for index, (row, column) in enumerate(np.ndindex(4, 4)):
        disc = np.hypot(y - 25 - 50 * row, x - 25 - 50 * column) < 11
        truth |= disc
        signal[disc] = 400 if index == 5 else rng.uniform(50, 110)
    image = rng.poisson((ndimage.gaussian_filter(signal, 1) + 60) * (0.5 + x / 200))
    assert dice(fcm.segment(image, preset="fluorescence").labels == 2, truth) > 0.9
    blue = np.stack([0 * image, 0 * image, image], axis=-1)
    assert dice(fcm.segment(blue, preset="fluorescence", channel_axis=-1).labels == 2, truth) > 0.9


def test_fluorescence_keeps_one_large_object_whole():
    truth = np.hypot(*(np.indices((256, 256)) - 128)) < 75
    image = np.random.default_rng(0).poisson(20 + 100 * truth)
    assert dice(fcm.segment(image, preset="fluorescence").labels == 2, truth) > 0.97


@pytest.mark.parametrize("unit", [1, 1e-3])
def test_brain_mask_leaves_out_the_scalp(head, unit):
    mask = fcm.brain_mask(head.image, np.multiply(head.spacing, unit))
    assert mask.dtype == bool
    assert dice(mask, head.truth > 0) > 0.93
    assert mask[head.truth > 1].mean() > 0.99
    assert not (mask & (head.truth == 0) & (head.image > 600)).any()


def test_a_brain_preset_tells_stripped_scans_from_whole_heads(head):
    stripped = fcm.segment(head.image * (head.truth > 0), preset="brain-t1", spacing=head.spacing)
    assert np.array_equal(stripped.labels > 0, head.truth > 0)
    zeroed_air = np.where(ndimage.binary_fill_holes(head.image > 300), head.image, 0)
    for image in (head.image, zeroed_air):
        labels = fcm.segment(image, preset="brain-t1", spacing=head.spacing).labels
        assert not labels[(head.truth == 0) & (image > 600)].any()


def test_z_scored_and_single_slices_of_a_stripped_scan_keep_the_whole_brain(head):
    brain = head.truth > 0
    scores = (head.image - head.image[brain].mean()) / head.image[brain].std() * brain
    raw, scored = (
        fcm.segment(each, preset="brain-t1", spacing=head.spacing)
        for each in (head.image * brain, scores)
    )
    assert np.array_equal(scored.labels > 0, brain)
    assert error(scored, head.truth) < error(raw, head.truth) + 0.01
    for index in range(14, 52, 4):
        assert np.array_equal(
            fcm.segment((head.image * brain)[index], preset="brain-t1").labels > 0, brain[index]
        )


def test_fluorescence_ignores_a_blank_border():
    truth = np.hypot(*(np.indices((200, 200)) % 50 - 25)) < 10
    image = np.random.default_rng(0).poisson(200 + 80 * truth)
    labels = fcm.segment(np.pad(image, 12), preset="fluorescence").labels
    assert dice(labels == 2, np.pad(truth, 12)) > 0.9
