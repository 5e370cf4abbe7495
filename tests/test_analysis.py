"""Preparation, class counts, scores, clean-up, regions and volumes."""

import numpy as np
import pytest
from scipy import ndimage
from skimage import color, exposure, measure
from skimage.feature import graycomatrix, graycoprops
from sklearn import metrics

import napari_fcm as fcm
from napari_fcm.analysis import phantoms, texture
from napari_fcm.analysis.cleanup import cleaned
from napari_fcm.analysis.smoothing import steepness
from napari_fcm.analysis.validity import fuzzy_silhouette
from napari_fcm.core.settings import Cleanup
from napari_fcm.core.voxels import Neighbourhood


def test_filters_equal_running_fcm_on_the_librarys_output():
    image = phantoms.patches((60, 70), noise=0.2).image
    inner = np.s_[4:-4, 4:-4]
    for options, expected in [
        ({"filter": "gaussian"}, ndimage.gaussian_filter(image, 1)),
        ({"filter": "median"}, ndimage.median_filter(image, 3)),
        ({"equalize": True}, exposure.equalize_hist(image)),
    ]:
        ours = fcm.segment(image, method="fcm", **options).labels
        assert (ours == fcm.segment(expected, method="fcm").labels)[inner].mean() > 0.995


def test_the_bilateral_filter_removes_noise():
    phantom = phantoms.patches((4, 50, 50), noise=0.13)
    plain, filtered = (
        fcm.segment(phantom.image, method="fcm", filter=kind).labels
        for kind in ("none", "bilateral")
    )
    assert (filtered != phantom.truth).sum() < 0.8 * (plain != phantom.truth).sum()


@pytest.mark.parametrize("space", ["rgb", "hsv", "lab", "lightness"])
def test_colour_spaces(flat, space):
    colours = np.array([(0, 0, 0), (20, 20, 120), (200, 30, 30), (250, 255, 90)])
    image = (colours[flat.truth] + np.random.default_rng(0).integers(-5, 1, (64, 72, 3))).astype(
        np.uint8
    )
    result = fcm.segment(image, channel_axis=-1, color=space, method="fcm")
    assert np.array_equal(result.labels, flat.truth)
    np.testing.assert_allclose(result.centers, colours[1:] - 2.5, atol=1)
    if space == "lab":
        np.testing.assert_allclose(
            result.model.prepared_centres, color.rgb2lab(result.centers / 255), atol=1
        )


@pytest.mark.parametrize("options", [{"texture": "gabor"}, {"texture": "cooccurrence"}])
@pytest.mark.parametrize("depth", [1, 4])
def test_texture_tells_stripes_from_a_plain_of_the_same_mean(options, depth):
    x = np.arange(160) * np.ones((depth, 80, 1))
    image = np.sin(x * np.pi / 3) * (x >= 80) + np.random.default_rng(0).normal(0, 0.05, x.shape)
    result = fcm.segment(image, 2, **options)
    assert fcm.score(result.labels, (x >= 80) + 1).accuracy > 0.93
    assert np.array_equal(fcm.segment(image, settings=result.settings).labels, result.labels)


def test_edge_strength_can_make_borders_a_class():
    image = np.repeat([0.0, 1], 40) + np.random.default_rng(0).normal(0, 0.01, (40, 80))
    labels = fcm.segment(image, 3, method="fcm", edges=True).labels[20]
    assert labels[39] == labels[40] and len({labels[5], labels[40], labels[75]}) == 3


def test_cooccurrence_equals_scikit_images():
    levels = np.random.default_rng(0).integers(0, 16, (1, 12, 12))
    contrast, homogeneity = texture.cooccurrence((levels + 0.5) / 16, 2)
    pairs = graycomatrix(levels[0, 3:8, 3:9], [1], [0], 16) + graycomatrix(
        levels[0, 3:9, 3:8].T, [1], [0], 16
    )
    assert contrast[0, 5, 5] ** 2 == pytest.approx(graycoprops(pairs, "contrast").item())
    assert homogeneity[0, 5, 5] == pytest.approx(graycoprops(pairs, "homogeneity").item())


def test_scaled_channels_do_not_depend_on_their_units(flat):
    other = (flat.truth == 2) + np.random.default_rng(1).normal(0, 0.2, flat.truth.shape)
    first, second = (
        fcm.segment(np.stack([flat.image, other * unit]), channel_axis=0) for unit in (1, 4096)
    )
    np.testing.assert_allclose(first.memberships, second.memberships, atol=1e-4)


@pytest.mark.parametrize("shape", [(200, 200), (30, 60, 60)])
@pytest.mark.parametrize("noise", [0, 0.1, 0.25])
@pytest.mark.parametrize("count", range(2, 7))
def test_suggest_finds_the_true_count(shape, noise, count):
    image = phantoms.patches(shape, count, noise=noise / (count - 1), seed=count).image
    assert fcm.suggest_classes(image).n_classes == count


def test_the_silhouette_of_hard_memberships_is_scikit_learns():
    points = np.random.default_rng(0).normal(size=(200, 2))
    labels = np.digitize(points[:, 0], [-0.5, 0.7])
    assert fuzzy_silhouette(points.T, np.eye(3)[labels].T) == pytest.approx(
        metrics.silhouette_score(points, labels)
    )


def test_scores_equal_scikit_learns_after_matching():
    rng = np.random.default_rng(0)
    truth = rng.integers(1, 4, 200_000)
    guess = np.where(rng.random(200_000) < 0.7, truth, rng.integers(1, 4, 200_000))
    scores = fcm.score(np.array([0, 3, 1, 2])[guess], truth)
    assert [each.label for each in scores.classes] == [3, 1, 2]
    assert scores.accuracy == metrics.accuracy_score(truth, guess)
    assert scores.mean_iou == pytest.approx(metrics.jaccard_score(truth, guess, average="macro"))
    expected = metrics.precision_recall_fscore_support(truth, guess, average=None)[:3]
    np.testing.assert_allclose(
        [(each.precision, each.recall, each.dice) for each in scores.classes],
        np.transpose(expected),
    )


def test_a_references_zero_is_the_background_when_a_class_is_left_for_it():
    scores = fcm.score([1, 1, 2, 2], [0, 0, 255, 0])
    assert [(each.reference, each.label) for each in scores.classes] == [(0, 1), (255, 2)]
    assert scores.accuracy == 0.75


def test_compare_runs_each_method_with_its_own_defaults():
    phantom = phantoms.patches((64, 64), noise=0.25)
    plain, local = fcm.compare(phantom.image, ["fcm", "sfcm"], phantom.truth)
    assert np.array_equal(local.labels, fcm.segment(phantom.image, method="sfcm").labels)
    assert local.row()["accuracy"] > plain.row()["accuracy"]


def test_compare_takes_the_class_count_from_the_reference_unless_told():
    phantom = phantoms.patches((64, 72), 4, noise=0.02)
    counts = [
        fcm.compare(phantom.image, ["fcm"], phantom.truth, **given)[0].labels.max()
        for given in ({}, {"n_classes": 3}, {"preset": "fluorescence"})
    ]
    assert counts == [4, 3, 2]


@pytest.mark.parametrize("depth", [1, 9])
@pytest.mark.parametrize(
    ("action", "size", "label"),
    [
        ("remove-islands", 4, None),
        ("remove-islands", 4, 3),
        ("fill-holes", 4, 2),
        ("open", 1, 3),
        ("close", 1, 2),
    ],
)
def test_clean_up_removes_a_speck_and_leaves_the_outside(depth, action, size, label):
    expected = np.zeros((depth, 20, 20), np.uint8)
    expected[:, 2:, :8], expected[:, 2:, 8:], expected[:, 12, 16] = 1, 2, 0
    specked = expected.copy()
    specked[depth // 2, 7, 12:14] = 3
    grid = Neighbourhood.of(expected.shape, (1, 1, 1))
    assert np.array_equal(
        cleaned(specked, Cleanup(action=action, size=size, label=label), grid), expected
    )


def test_clean_up_keeps_memberships_in_agreement():
    phantom = phantoms.patches(noise=0.15)
    result = fcm.segment(
        phantom.image, method="fcm", cleanup=[{"action": "remove-islands", "size": 10}]
    )
    assert (result.labels == phantom.truth).mean() > 0.99
    assert np.array_equal(result.memberships.argmax(axis=0) + 1, result.labels)


def test_regions_measure_a_disc_and_an_anisotropic_ball():
    disc = np.hypot(*(np.indices((61, 61)) - 30)) <= 20
    disc[0, 0] = True
    large, speck = fcm.regions(disc, 0.5)
    assert (large.size, large.boundary) == pytest.approx((np.pi * 100, np.pi * 20), rel=0.08)
    assert (speck.voxels, large.center) == (1, (30, 30))
    z, y, x = np.indices((25, 49, 49))
    (ball,) = fcm.regions(np.hypot(2 * (z - 12), np.hypot(y - 24, x - 24)) <= 20, (2, 1, 1))
    assert (ball.size, ball.boundary) == pytest.approx(
        (np.pi * 8000 * 4 / 3, np.pi * 1600), rel=0.16
    )


@pytest.mark.parametrize("spacing", [(0.5, 2), (3, 1, 1.2)])
def test_regions_of_a_speckled_image_are_scikit_images(spacing):
    shape = (300, 310) if len(spacing) == 2 else (40, 45, 50)
    labels = np.digitize(phantoms.patches(shape, noise=0.1).image, [0.25, 0.75])
    parts = measure.label(labels, connectivity=1)
    expected = sorted(measure.regionprops(parts), key=lambda part: -part.area)
    found = fcm.regions(np.asfortranarray(labels), spacing)
    assert [(each.label, each.voxels) for each in found] == [
        (labels[*part.coords[0]], part.area) for part in expected
    ]
    np.testing.assert_allclose([each.center for each in found], [p.centroid for p in expected])
    largest = np.pad(parts == expected[0].label, 1).astype(np.float32)
    if largest.ndim == 3:
        mesh = measure.marching_cubes(largest, 0.499, spacing=spacing)[:2]
        outline = measure.mesh_surface_area(*mesh)
    else:
        steps = [np.diff(line, axis=0) * spacing for line in measure.find_contours(largest, 0.5)]
        outline = np.linalg.norm(np.vstack(steps), axis=1).sum()
    assert found[0].boundary == pytest.approx(outline, rel=1e-3)


def test_regions_of_an_empty_image_are_none():
    assert fcm.regions(np.zeros((5, 6), np.uint8)) == []


def test_steepness_is_the_squared_gradient_across_blocks():
    image, spacing = phantoms.patches((40, 120, 130)).image, (3, 1, 1)
    expected = np.square(np.gradient(image, *spacing)).sum(axis=0)
    found = steepness(image, Neighbourhood.of(image.shape, spacing))
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_a_thousand_voxels_of_3_6_cubic_mm_are_3_6_ml():
    image = np.repeat([0, 5], 1000).reshape(20, 10, 10)
    result = fcm.segment(image, 2, spacing=(1, 1.2, 3))
    second = result.volumes("mm")[1]
    assert (
        second.volume_ml,
        second.weighted_ml,
        second.share,
        second.mean_intensity,
    ) == pytest.approx((3.6, 3.6, 0.5, 5))
    assert result.volumes()[1].volume_ml is None
