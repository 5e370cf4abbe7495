"""The methods against their formulas, and against published figures."""

import numpy as np
import pytest
import references
import skfuzzy
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import ndimage
from skimage.morphology import reconstruction
from sklearn.datasets import load_iris

import napari_fcm as fcm
from napari_fcm.analysis import phantoms
from napari_fcm.core import filters
from napari_fcm.core.filters import non_local_mean
from napari_fcm.core.methods import METHODS
from napari_fcm.core.voxels import Neighbourhood, Voxels
from napari_fcm.pipeline.inputs import Inputs

PUBLISHED = [name for name in METHODS if name != "adaptive"]
FALLING = [name for name in PUBLISHED if name not in ("flicm", "sfcm")]


def ragged_mask(shape, seed=0):
    mask = np.random.default_rng(seed).random(shape) > 0.1
    mask[..., :2] = False
    return mask


def check_against_reference(method, image, mask, m, spacing=None, iterations=6, **extra):
    start = np.array([[20.0], [110], [170]]) * np.ones(len(image))
    ours = fcm.segment(
        image, method=method, channel_axis=0, mask=mask, spacing=spacing, m=m, init=start, tol=0,
        max_iter=iterations, sigma=150, **extra,
    )  # fmt: skip
    fitted, settings = ours.model.fit.conditioning, ours.settings
    u, centres, objective = references.run(
        method, image, start, iterations, mask=mask, m=m, spacing=spacing, sigma=150,
        alpha=settings.alpha, radius=settings.radius, p=settings.p, q=settings.q,
        variance=fitted.noise.variance * fitted.scaling.scale[0] ** 2,
    )  # fmt: skip
    order = np.argsort(centres[:, 0])
    np.testing.assert_allclose(ours.memberships, u[order], atol=1e-4)
    np.testing.assert_allclose(ours.centers, centres[order], atol=2e-3)
    assert ours.objective == pytest.approx(objective, rel=1e-4)


@pytest.mark.parametrize("m", [2, 1.6])
@pytest.mark.parametrize("shape", [(41, 57), (9, 20, 23)])
@pytest.mark.parametrize("method", PUBLISHED)
def test_method_matches_its_formula(method, shape, m):
    image = 200 * phantoms.patches(shape).image[None]
    check_against_reference(method, image, ragged_mask(shape), m)


@pytest.mark.parametrize("spacing", [(3, 1, 1), (1, 1.4, 0.8), (1, 1, 5)])
@pytest.mark.parametrize("method", [name for name in PUBLISHED if name != "rfcm"])
def test_spacing_channels_and_a_larger_radius(method, spacing):
    image = 200 * np.array(
        [phantoms.patches((7, 26, 28), noise=noise).image for noise in (0.1, -0.2)]
    )
    check_against_reference(
        method, image, ragged_mask((7, 26, 28)), 2.4, spacing, 3, radius=2, p=2, q=0.5
    )


@pytest.mark.parametrize("method", ["flicm", "kfcm_s", "rfcm", "sfcm"])
def test_no_seam_shows_between_the_strips_of_a_large_image(method):
    shape = (70, 90, 100)
    mask = np.ones(shape, bool)
    mask[20:24], mask[:, :35, 50:] = False, False
    image = 200 * phantoms.patches(shape).image[None]
    check_against_reference(method, image, mask, 2, iterations=2, radius=1)


def test_lfcm_is_fcm_s1_with_its_own_defaults():
    settings = fcm.Settings(method="lfcm")
    assert (settings.alpha, settings.tol, settings.max_iter) == (0.6, 1e-4, 100)


def test_iris_gives_the_published_figures():
    result = fcm.segment(load_iris().data, 3, method="fcm", channel_axis=1, tol=1e-6)
    assert result.objective == pytest.approx(60.50571, abs=1e-4)
    assert np.square(result.memberships).sum(axis=0).mean() == pytest.approx(0.7833975, abs=1e-5)
    published = [
        (5.003966, 3.414089, 1.482816, 0.253546),
        (5.888932, 2.761069, 4.363952, 1.397315),
        (6.775011, 3.052382, 5.646782, 2.053547),
    ]
    np.testing.assert_allclose(result.centers, published, atol=2e-5)


def test_four_points_worked_by_hand():
    result = fcm.segment([0, 1, 3, 4], method="fcm", init=[0, 4], max_iter=1)
    np.testing.assert_allclose(result.memberships[0], [1, 0.9, 0.1, 0], atol=1e-6)
    assert result.centers[0, 0] == pytest.approx((0.81 + 0.03) / 1.82, abs=1e-5)


def test_a_large_image_reaches_scikit_fuzzys_centres():
    image = phantoms.patches((300, 300), noise=0.2).image
    centres = skfuzzy.cmeans(image.reshape(1, -1).astype(float), 3, 2, 1e-5, 300, seed=0)[0]
    result = fcm.segment(image, method="fcm")
    assert result.converged
    np.testing.assert_allclose(result.centers, np.sort(centres, axis=0), atol=2e-4)


def test_mahalanobis_matches_gustafson_kessel_and_finds_slanted_classes():
    rng = np.random.default_rng(0)
    truth = np.repeat([0, 1], 400)
    along = rng.normal(0, 4, 800)
    points = np.c_[along + 1.5 * truth, along - 1.5 * truth] + rng.normal(0, 0.25, (800, 2))
    start = np.array([[0, 0], [1.5, -1.5]])
    ours = fcm.segment(
        points, method="fcm", channel_axis=1, distance="mahalanobis", init=start, tol=0, max_iter=20
    )
    u, centres = references.gustafson_kessel(points, start, 20)
    np.testing.assert_allclose(ours.memberships, u[np.argsort(centres[:, 0])], atol=1e-4)
    assert fcm.score(ours.labels, truth + 1).accuracy > 0.99


@given(
    arrays(
        np.float32,
        array_shapes(min_dims=3, max_dims=3, max_side=9),
        elements=st.integers(0, 9),
        fill=st.nothing(),
    ),
    st.integers(1, 2),
)
@example(np.random.default_rng(0).random((70, 90, 90), np.float32).cumsum(axis=0) % 9, 1)
def test_opening_by_reconstruction_is_scikit_images(image, radius):
    eroded = ndimage.minimum_filter(image, 2 * radius + 1, mode="nearest")
    expected = reconstruction(eroded, image, footprint=np.ones((2 * radius + 1,) * 3))
    opened = filters.open_by_reconstruction(Inputs.of(image).volume().voxels(), radius)
    np.testing.assert_array_equal(opened.reshape(image.shape), expected)


@pytest.mark.parametrize("shape", [(40, 50), (60, 40, 44)])
def test_non_local_mean_matches_its_formula(shape):
    image = phantoms.patches(shape).image
    mask = np.ones((1,) * (3 - len(shape)) + shape, bool)
    voxels = Voxels(image.reshape(1, -1), mask, Neighbourhood.of(mask.shape, (1, 1, 1)))
    inner = (slice(4, -4),) * len(shape)
    ours = non_local_mean(voxels, 0.0144, 0.6, 2.3).reshape(shape)
    expected = references.non_local_mean(image.astype(float), 0.0144, 0.6, 2.3)
    np.testing.assert_allclose(ours[inner], expected[inner], atol=1e-5)


@pytest.mark.parametrize("method", FALLING)
@given(
    seed=st.integers(0, 1000),
    m=st.floats(1.2, 3.5),
    n_classes=st.integers(2, 5),
    solid=st.booleans(),
)
def test_the_objective_never_rises(method, seed, m, n_classes, solid):
    shape = (5, 9, 11) if solid else (20, 23)
    image = np.random.default_rng(seed).normal(size=shape)
    result = fcm.segment(
        image, n_classes, method=method, m=m, mask=ragged_mask(shape, seed), init="random",
        seed=seed, tol=0, max_iter=12,
    )  # fmt: skip
    assert (np.diff(result.history) <= 1e-5 * result.history[0]).all()
