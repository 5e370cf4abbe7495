"""Priors in the solver, and the registration's kernels, against plain references."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import napari_fcm as fcm
from napari_fcm.core.sweeper import Classes, Sweeper
from napari_fcm.priors import atlas, maps
from napari_fcm.priors.warp import Stage, Warp

shapes = st.tuples(*[st.integers(2, 12)] * 3)


@given(st.integers(1, 5000), st.floats(1.2, 4), st.integers(0, 99))
def test_priors_add_to_the_distances(count, m, seed):
    rng = np.random.default_rng(seed)
    x, centres = rng.random((2, count), "f4"), rng.random((3, 2))
    priors = -0.1 * np.log(rng.dirichlet([1, 1, 1], count).T).astype("f4", order="C")
    sweeper = Sweeper([(1, x)], fcm.Settings(m=m), priors=priors)
    sweeper.step(Classes(centres))
    shares = (np.square(x - centres[:, :, None]).sum(axis=1) + priors) ** (-1 / (m - 1))
    np.testing.assert_allclose(sweeper.take_memberships(), shares / shares.sum(axis=0), atol=1e-4)


@given(shapes, st.sampled_from(["u1", "f4"]), st.integers(0, 99))
def test_sampling_is_trilinear(shape, dtype, seed):
    rng = np.random.default_rng(seed)
    stack, points = rng.integers(0, 9, (2, *shape)).astype(dtype), rng.uniform(-3, 14, (3, 200))
    expected = [ndimage.map_coordinates(each, points, float, 1, "nearest") for each in stack]
    np.testing.assert_allclose(maps.sample(stack, points), expected, atol=0.03)


@given(shapes, st.sampled_from([0.4, 1.2, 4.0]))
def test_blurring_is_gaussian(shape, sigma):
    stack = np.random.default_rng(0).random((2, *shape))
    radius = int(np.ceil(2.5 * sigma))
    expected = ndimage.gaussian_filter(stack, sigma, mode="nearest", radius=radius, axes=(1, 2, 3))
    np.testing.assert_allclose(maps.blurred(stack, sigma), expected, atol=1e-5)


def test_a_warp_recovers_a_known_displacement():
    noise = np.random.default_rng(0).normal(size=(1, 40, 40, 40))
    template, points = 20 * maps.blurred(noise, 2), maps.grid_points((32, 32, 32)) + 4
    shift = np.sin(points[::-1] / 9) * [[1.5], [-1], [1]]
    image = ndimage.map_coordinates(template[0], points + shift, order=1).reshape(1, 32, 32, 32)
    warp = Warp.none(np.full(3, 4.0)).refined(
        image,
        np.ones_like(image),
        template,
        np.full_like(template, 0.1),
        Stage(1, 15, 1.5, 0.5, 0.01),
    )
    assert np.median(np.abs(warp.displacement(points) - shift)) < 0.1


def test_the_atlas_holds_probabilities_and_a_human_brain():
    loaded = atlas.load()
    totals = loaded.mixed(np.ones((1, len(loaded.maps))))
    assert np.abs(totals - 1).max() < 0.12
    assert 2 * loaded.tissue.sum() * atlas.VOXEL_MM**3 / 1000 == pytest.approx(1150, rel=0.1)
