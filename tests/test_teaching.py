"""Examples, balance and fixes, from Python."""

import numpy as np
import pytest
from scipy import ndimage

import napari_fcm as fcm
from napari_fcm.analysis import phantoms
from napari_fcm.core.methods import METHODS


@pytest.fixture(scope="module")
def ramps():
    """Smooth values whose true borders are not where FCM puts them."""
    image = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(14, 90, 90)), (3, 5, 5))
    image /= image.std()
    return image, np.digitize(image, [-1.1, 0.2]) + 1


@pytest.mark.parametrize("method", METHODS)
def test_one_slice_teaches_the_volume(ramps, method):
    image, truth = ramps
    examples = np.zeros_like(truth)
    examples[7] = truth[7]
    before, after = (
        (fcm.segment(image, method=method, examples=e, teaching="borders").labels != truth).mean()
        for e in (None, examples)
    )
    assert after < before / 2


def test_classes_keep_the_numbers_they_were_painted_with(flat):
    examples = np.zeros_like(flat.truth)
    examples[flat.truth == 3] = 1
    result = fcm.segment(flat.image, examples=examples)
    assert np.array_equal(result.labels, np.array([0, 2, 3, 1])[flat.truth])
    assert result.centers[0, 0] > 0.9


@pytest.mark.parametrize("teaching", ["looks", "borders"])
def test_a_few_wrong_strokes_keep_their_class_and_do_no_other_harm(flat, teaching):
    examples = np.zeros_like(flat.truth)
    examples[::8] = flat.truth[::8]
    examples[4, :30] = flat.truth[4, :30] % 3 + 1
    labels = fcm.segment(flat.image, examples=examples, teaching=teaching).labels
    assert (labels == np.where(examples, examples, flat.truth)).mean() > 0.995
    assert np.array_equal(labels[examples > 0], examples[examples > 0])


def test_examples_split_classes_that_the_fit_joined():
    truth = np.repeat([1, 2, 3, 3], 25) * np.ones((60, 1), int)
    image = np.repeat([0, 1, 6, 10], 25) + np.random.default_rng(0).normal(0, 0.1, truth.shape)
    examples = np.zeros_like(truth)
    examples[30, :50] = truth[30, :50]
    assert (fcm.segment(image).labels != truth).mean() > 0.2
    assert (fcm.segment(image, examples=examples, teaching="borders").labels == truth).mean() > 0.99


@pytest.mark.parametrize("method", ["adaptive", "fcm", "kfcm"])
@pytest.mark.parametrize("value", [-2.0, -0.9, 0.1])
def test_balance_moves_one_boundary_and_no_other(ramps, method, value):
    image = ramps[0]
    first = fcm.segment(image, method=method, smoothing=0)
    moved = fcm.segment(image, settings=first.settings, balance=first.balance_for(0, value))
    np.testing.assert_allclose(moved.boundaries, [value, first.boundaries[1]], atol=1e-4)
    assert (moved.labels == np.digitize(image, moved.boundaries) + 1).mean() > 0.9999


def test_fixes_change_only_their_own_voxels(solid):
    fixes = np.zeros(solid.truth.shape, int)
    fixes[2, :9], fixes[3, :9], fixes[4, :9] = 2, -1, 4
    plain, fixed = (
        fcm.segment(solid.image, method="flicm"),
        fcm.segment(solid.image, method="flicm", fixes=fixes),
    )
    free = fixes == 0
    assert np.array_equal(fixed.memberships[:3, free], plain.memberships[:, free])
    assert np.array_equal(fixed.labels, np.where(free, plain.labels, np.maximum(fixes, 0)))
    for label in range(1, 5):
        assert np.array_equal(fixed.memberships[label - 1, ~free], fixes[~free] == label)
    assert [row.edited_voxels for row in fixed.volumes()] == [0, 9 * 34, 0, 9 * 34]


def test_an_example_above_the_class_count_is_a_hand_drawn_class(flat):
    examples = np.zeros_like(flat.truth)
    examples[:4, :4] = 4
    assert np.array_equal(
        fcm.segment(flat.image, examples=examples).labels, np.maximum(flat.truth, examples)
    )


def test_merging_adds_memberships(flat):
    plain, merged = fcm.segment(flat.image), fcm.segment(flat.image, merges=[(3, 2)])
    assert np.array_equal(merged.labels, np.minimum(plain.labels, 2))
    np.testing.assert_allclose(merged.memberships[1], plain.memberships[1:].sum(axis=0), atol=1e-6)
    assert [row.label for row in merged.volumes()] == [1, 2]
    assert merged.warnings == ()


@pytest.fixture(scope="module")
def planted():
    """A head with ten blobs of in-between intensity, and the blobs' numbers."""
    head = phantoms.head((128, 160, 132), noise=0.03)
    image, blobs = head.image.copy(), np.zeros(head.truth.shape, int)
    room = ndimage.distance_transform_edt(head.truth == 3) > 4
    grid, rng = np.indices(blobs.shape, sparse=True), np.random.default_rng(0)
    for number in range(1, 11):
        centre = rng.choice(np.argwhere(room))
        distance = np.sqrt(sum((axis - at) ** 2 for axis, at in zip(grid, centre, strict=True)))
        blobs[distance < 4] = number
        image[distance < 4] *= rng.uniform(0.8, 0.86)
        room &= distance > 14
    return image, blobs, head


def test_doubtful_regions_are_blobs_and_not_borders(planted):
    image, blobs, head = planted
    result = fcm.segment(image, preset="brain-t1", mask=head.truth, spacing=head.spacing)
    found = {
        blobs[each.position] for each in fcm.doubtful_regions(result.memberships, head.spacing)[:10]
    }
    assert len(found - {0}) >= 8


@pytest.mark.parametrize("number", range(1, 11))
def test_one_point_takes_a_blob_and_little_else(planted, number):
    image, blobs, head = planted
    blob = blobs == number
    inside = blob[fcm.similar_region(image, ndimage.center_of_mass(blob), 10, head.spacing)]
    assert inside.sum() >= 0.9 * blob.sum()
    assert (~inside).sum() < 0.1 * blob.sum()


def test_a_similar_region_stays_within_its_radius_in_mm():
    z, y, x = fcm.similar_region(np.zeros((21, 41, 41)), [(10, 20, 20)], 6, (3, 1, 1))
    assert (np.ptp(z), np.ptp(y), np.ptp(x)) == (4, 12, 12)


@pytest.mark.parametrize("preset", ["general", "brain-t1"])
def test_examples_of_one_class_move_its_border_and_swap_nothing(ramps, preset):
    image, options = ramps[0] + 6, {"preset": preset, "bias": False, "auto_mask": "none"}
    plain = fcm.segment(image, **options)
    border, middle = plain.boundaries[1], plain.centers[1, 0]
    examples = 3 * ((image < border) & (image > (border + middle) / 2))
    taught = fcm.segment(image, examples=examples, **options).labels
    assert (taught[examples > 0] == 3).mean() > 0.9
    assert np.array_equal(taught == 1, plain.labels == 1) and (taught[plain.labels == 3] == 3).all()
