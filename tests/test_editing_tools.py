"""Outlines, filling between slices, and the tools that reshape a class."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import napari_fcm as fcm
from napari_fcm.core.classes import ClassTable
from napari_fcm.core.settings import Settings
from napari_fcm.editing import shaping
from napari_fcm.editing.base import Base
from napari_fcm.editing.segmentation import Segmentation
from napari_fcm.pipeline.inputs import Inputs
from napari_fcm.pipeline.recipe import Pass, Recipe


def dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def ball(shape, centre, radius, spacing=None):
    axes = zip(np.indices(shape, sparse=True), centre, spacing or [1] * len(shape), strict=True)
    return sum(((at - middle) * step) ** 2 for at, middle, step in axes) <= radius**2


def noisy(clean, seed=0):
    return ndimage.gaussian_filter(1.0 * clean, 0.7) + np.random.default_rng(seed).normal(
        0, 0.1, clean.shape
    )


@pytest.mark.parametrize(
    ("shape", "spacing"), [((90, 80), (1, 1)), ((60, 70, 64), (1, 1, 1)), ((20, 70, 64), (3, 1, 1))]
)
@pytest.mark.parametrize("sign", [1, -1000])
def test_a_stroke_gives_its_object_and_not_a_like_one_nearby(shape, spacing, sign):
    centre = np.array(shape) // 2
    truth = ball(shape, centre, 14, spacing)
    image = sign * noisy(truth | ball(shape, centre + 26 * np.eye(len(shape))[-1], 7, spacing))
    inside = np.zeros(shape, bool)
    inside[*centre[:-1], centre[-1] - 6 : centre[-1] + 6] = True
    assert dice(fcm.outline(image, inside, np.zeros(shape, bool), spacing), truth) > 0.93


def test_a_stroke_outside_parts_two_objects_that_touch():
    shape = 40, 40, 64
    first, second = ball(shape, (20, 20, 20), 12), ball(shape, (20, 20, 41), 12)
    inside, outside = np.zeros((2, *shape), bool)
    inside[20, 20, 12:28], outside[20, 20, 36:48] = True, True
    colour = np.stack([noisy(first | second), noisy(0 * first, 1)], -1)
    assert dice(fcm.outline(colour, inside, outside, channel_axis=-1), first) > 0.9


@given(st.integers(0, 999), st.lists(st.integers(2, 12), min_size=2, max_size=3), st.booleans())
def test_an_outline_obeys_its_strokes_in_any_image(seed, shape, constant):
    rng = np.random.default_rng(seed)
    image = (
        np.ones(shape) if constant else np.where(rng.random(shape) < 0.1, np.nan, rng.random(shape))
    )
    inside, outside = rng.random((2, *shape)) < 0.1
    inside.flat[seed % inside.size] = True
    found = fcm.outline(image, inside, outside)
    assert found[inside].all() and not found[outside & ~inside].any()


def test_refusals():
    for call, cause in [
        (lambda: fcm.outline(np.eye(9), np.zeros((9, 9))), "inside is empty"),
        (lambda: fcm.outline(np.eye(9), np.eye(8)), "shape"),
        (lambda: fcm.interpolate(np.eye(9), axis=2), "axis"),
    ]:
        with pytest.raises(fcm.InputError, match=cause):
            call()


@pytest.mark.parametrize("axis", range(3))
def test_filling_restores_nested_classes_along_any_axis(axis):
    shape, spacing = (41, 41, 41), (1, 1.2, 0.9)
    truth = ball(shape, (20,) * 3, 17, spacing).astype(np.uint16) + 299 * ball(
        shape, (20,) * 3, 11, spacing
    )
    drawn = truth * (np.indices(shape)[axis] % 4 == 0)
    filled = fcm.interpolate(drawn, axis, spacing)
    between = (slice(None),) * axis + (slice(8, 33),)
    assert filled.dtype == drawn.dtype and np.array_equal(filled[drawn > 0], drawn[drawn > 0])
    assert min(dice(filled[between] == k, truth[between] == k) for k in (1, 300)) > 0.95


def test_filling_branches_and_follows_a_shape_that_moves():
    drawn = np.zeros((21, 40, 80), np.uint8)
    drawn[0] = ball((40, 80), (20, 40), 15)
    drawn[10] = ball((40, 80), (20, 28), 7) | ball((40, 80), (20, 52), 7)
    branched = fcm.interpolate(drawn)
    assert [ndimage.label(each)[1] for each in (branched, branched[1], branched[9])] == [1, 1, 2]
    assert not branched[11:].any()
    drawn[0], drawn[10] = ball((40, 80), (20, 20), 5), ball((40, 80), (20, 40), 5)
    assert dice(fcm.interpolate(drawn)[5] > 0, ball((40, 80), (20, 30), 5)) > 0.95


def applied(labels, tool, *arguments, label=1, spacing=1, fitted=False, fixes=None, **options):
    recipe = Recipe((Pass(settings=Settings()),)) if fitted else None
    shown = Segmentation(Base(labels, recipe), ClassTable((1, 2, 3)))
    if fixes is not None:
        shown = shown.fixed(np.flatnonzero(fixes), fixes[fixes != 0])
    inputs = Inputs.of(np.indices(labels.shape)[-1], spacing=spacing)
    scene = shaping.Scene(shown, inputs, tuple(slice(0, n) for n in labels.shape), label)
    return shown.fixed(*tool(scene, *arguments, **options)).labels()


def test_growing_and_shrinking_are_in_millimetres():
    shape, spacing = (15, 41, 41), (3, 1, 1)
    labels = ball(shape, (7, 20, 20), 10, spacing).astype(np.uint8)
    element = ball((3, 7, 7), (1, 3, 3), 3, spacing)
    for action, reference in (
        ("grow", ndimage.binary_dilation),
        ("shrink", ndimage.binary_erosion),
    ):
        found = applied(labels, shaping.reshaped, action, 3, spacing=spacing)
        assert np.array_equal(found, reference(labels, element))
    spiked = labels.copy()
    spiked[7, 20, 30:39] = 1
    assert not applied(spiked, shaping.reshaped, "smooth", 1.5, spacing=spacing)[7, 20, 33:].any()


def test_what_a_class_loses_goes_to_what_lies_beneath_or_beside_it():
    labels = np.repeat([[1] * 6 + [2] * 6], 12, 0).astype(np.uint8)
    assert (
        applied(labels, shaping.reshaped, "shrink", 2, fitted=True)[0].tolist() == [1] * 4 + [2] * 8
    )
    assert applied(labels, shaping.reshaped, "shrink", 2)[0].tolist() == [1] * 4 + [0] * 2 + [2] * 6
    drawn = 4 * np.pad(np.ones((6, 6), int), 3)
    found = applied(labels, shaping.reshaped, "shrink", 1, label=4, fitted=True, fixes=drawn)
    assert np.array_equal(found, np.where(np.pad(np.ones((4, 4)), 4), 4, labels))


def test_islands_thresholds_and_scissors():
    labels = np.zeros((4, 10, 20), np.uint8)
    labels[:, 2:8, 2:6] = labels[:, 2:8, 12:18] = 1
    left, click = labels * (np.arange(20) < 10), np.array([[1, 4, 3]])
    assert np.array_equal(applied(labels, shaping.island, click, keep=True), left)
    assert np.array_equal(applied(labels, shaping.island, click, keep=False), labels - left)
    assert np.array_equal(
        applied(labels, shaping.thresholded, 4, 7, label=2) == 2,
        np.isin(np.indices(labels.shape)[2], range(4, 8)),
    )
    loop = np.array([(0, 0), (0, 9), (9, 9), (9, 0)])
    assert np.array_equal(applied(labels, shaping.cut, loop, np.eye(3)[1:]), labels - left)
    assert np.array_equal(applied(labels, shaping.cut, loop, np.eye(3)[1:], inside=False), left)


def test_filling_joins_the_painted_slices_and_nothing_else():
    blank, fixes = np.zeros((40, 40, 40), np.uint8), ball((40,) * 3, (9, 20, 20), 7).astype(int)
    pair = ball((40, 40), (4, 20), 2) | ball((40, 40), (35, 20), 2)
    fixes[[25, 30]] = pair
    expected = fixes.copy()
    expected[25:30] = pair
    assert np.array_equal(applied(blank, shaping.filled, fixes=fixes), expected)
