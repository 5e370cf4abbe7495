"""The default method, the bias field and presets, on generated images."""

import numpy as np
import pytest
from heads import dice
from scipy import ndimage
from skimage.util import random_noise

import napari_fcm as fcm
from napari_fcm.analysis import phantoms
from napari_fcm.core.methods import METHODS


def error(result, truth):
    return (result.labels != truth)[truth > 0].mean()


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


@pytest.mark.parametrize("mirrored", [False, True])
def test_a_class_without_a_peak_neither_climbs_nor_deserts(mirrored):
    """A thin class is all mixed voxels: a slope that rises to its neighbour's peak."""
    rng = np.random.default_rng(0)
    thin = 60 - 45 * rng.beta(1, 2, 1200)
    values = np.sort(np.r_[thin, rng.normal(62, 7, 5000), rng.normal(95, 4, 3800)])
    image, quantiles = values.reshape(100, 100), np.array([0.05, 0.4, 0.88])
    if mirrored:
        image, quantiles = 110 - image, 1 - quantiles[::-1]
    result = fcm.segment(image, mixed=True, start_quantiles=tuple(quantiles), smoothing=0)
    centres = 110 - result.centers[::-1, 0] if mirrored else result.centers[:, 0]
    assert 30 < centres[0] < 48
    np.testing.assert_allclose(centres[1:], [62, 95], atol=2)


def test_fluorescence_ignores_a_blank_border():
    truth = np.hypot(*(np.indices((200, 200)) % 50 - 25)) < 10
    image = np.random.default_rng(0).poisson(200 + 80 * truth)
    labels = fcm.segment(np.pad(image, 12), preset="fluorescence").labels
    assert dice(labels == 2, np.pad(truth, 12)) > 0.9
