"""Arrays that break similar tools."""

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy import ndimage

import napari_fcm as fcm
from napari_fcm.analysis import phantoms
from napari_fcm.core.methods import METHODS
from napari_fcm.core.presets import PRESETS


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("top", [1, 65535])
def test_m_near_one_gives_finite_hard_memberships(flat, method, top):
    u = fcm.segment(flat.image * top, method=method, m=1.0001).memberships
    np.testing.assert_allclose(u.sum(axis=0), 1, atol=1e-5)
    assert (u.max(axis=0) > 0.99).mean() > 0.99


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"m": 1}, "m is 1: it should be greater than 1"),
        ({"m": float("nan")}, "finite"),
        ({"n_classes": 1}, "n_classes is 1"),
        ({"n_classes": 256}, "255"),
        ({"spacing": (1, 0)}, "spacing must be above 0"),
        ({"spacing": (1, 1, 1)}, "spacing needs 2 values"),
        ({"method": "fmc"}, "choose one of adaptive"),
        ({"preset": "brian"}, "brain-t1"),
        ({"aplha": 2}, "no setting named aplha"),
        ({"init": "best"}, "init is 'best'"),
        ({"init": [0, 1], "n_classes": 3}, "2 entries for 3 classes"),
        ({"init": [[0, 0], [1, 1]]}, "one per channel"),
        ({"mask": np.zeros((64, 72))}, "mask is empty"),
        ({"mask": np.ones((72, 64))}, r"\(72, 64\).*\(64, 72\)"),
        ({"fixes": np.full((64, 72), -2)}, "from -1 to 255"),
        ({"examples": np.ones((3, 3))}, "shape"),
        ({"channel_axis": 2}, "only 2 axes"),
        ({"color": "lab"}, "red, green and blue"),
    ],
)
def test_bad_options_are_refused_by_name(flat, options, words):
    with pytest.raises(fcm.InputError, match=words):
        fcm.segment(flat.image, **options)


@pytest.mark.parametrize(
    ("image", "words"),
    [
        (np.full((9, 9), 7), "constant"),
        (np.eye(9), "only 2 distinct values"),
        (np.full((9, 9), np.nan), "finite"),
        (np.empty((0, 9)), "no voxels"),
        (np.ones((9, 9), complex), "real numbers"),
        (np.ones((4, 4, 4, 4)), "channel_axis"),
        (da.zeros((20_000,) * 3, chunks=2000), "GB of memory"),
        (np.broadcast_to(np.uint8(0), (20_000,) * 3), "GB of memory"),
    ],
)
def test_bad_images_are_refused(image, words):
    with pytest.raises(fcm.InputError, match=words):
        fcm.segment(image)


@pytest.mark.parametrize("method", ["adaptive", "fcm", "flicm"])
def test_voxels_that_are_not_finite_are_outside_the_mask(flat, method):
    image = flat.image.copy()
    image[3, 4], image[30, :5], image[50, 50] = np.nan, np.inf, -np.inf
    result = fcm.segment(image, method=method)
    masked = fcm.segment(flat.image, method=method, mask=np.isfinite(image))
    assert np.array_equal(result.memberships, masked.memberships)
    assert np.array_equal(result.labels == 0, ~np.isfinite(image))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("brightness", [8, 1000, 1e30])
def test_a_hot_pixel_takes_no_class(flat, method, brightness):
    image = flat.image.copy()
    image[20, 20] = brightness
    hot, clean = (fcm.segment(each, method=method) for each in (image, flat.image))
    assert (hot.labels == clean.labels).mean() > 0.995


def read_only(image):
    image = image.copy()
    image.flags.writeable = False
    return image


@pytest.mark.parametrize("options", [{}, {"method": "fcm"}, {"method": "kfcm_s"}, {"preset": "ct"}])
@pytest.mark.parametrize(
    "convert",
    [
        lambda image: image.astype(np.int16) - 1024,
        lambda image: image.astype(np.float16),
        lambda image: image.astype(">u2"),
        lambda image: image * 1e-12,
        lambda image: image * 37.5 + 1e9,
        lambda image: da.from_array(image, 7),
        np.asfortranarray,
        read_only,
    ],
)
def test_type_order_and_scale_do_not_change_the_labels(convert, options):
    image = np.round(phantoms.patches((10, 30, 34), noise=0.15).image * 100 + 100).astype(float)
    converted = convert(image)
    before = np.array(converted)
    assert np.array_equal(
        fcm.segment(converted, **options).labels, fcm.segment(image, **options).labels
    )
    assert np.array_equal(np.asarray(converted), before)


def test_a_few_values_that_stand_for_no_data_do_not_overflow(flat):
    image = np.tile(flat.image, (4, 4))
    image[0, :3] = np.finfo(np.float32).max
    result = fcm.segment(image, 4, method="fcm")
    assert np.isfinite(result.memberships).all() and np.isfinite(result.objective)
    assert (result.labels[1:] == np.tile(flat.truth, (4, 4))[1:]).mean() > 0.99


@pytest.mark.parametrize("method", ["adaptive", "fcm"])
def test_a_bool_image(flat, method):
    assert np.array_equal(
        fcm.segment(flat.truth > 1, 2, method=method).labels, (flat.truth > 1) + 1
    )


def test_a_few_voxels_that_the_sample_misses_are_a_class():
    image = np.zeros((700, 700), np.uint8)
    image[5, 5:8] = 9
    assert np.array_equal(fcm.segment(image, 2, method="fcm").labels, image // 9 + 1)


def test_the_most_classes():
    image = np.arange(255 * 4).reshape(-1, 4) // 4
    assert np.array_equal(fcm.segment(image, 255, method="fcm").labels, image + 1)


@pytest.mark.parametrize("shape", [(1, 1, 64, 72), (64, 72, 1), (64, 1, 72, 1)])
def test_axes_of_length_one_change_nothing(flat, shape):
    result = fcm.segment(flat.image.reshape(shape), method="flicm")
    assert result.memberships.shape == (3, *shape)
    assert np.array_equal(result.labels.squeeze(), fcm.segment(flat.image, method="flicm").labels)


def test_three_slices_are_a_volume_and_colour_is_not(flat):
    stack = np.stack([flat.image] * 3)
    assert fcm.segment(stack).labels.shape == stack.shape
    colour = fcm.segment(np.moveaxis(stack, 0, -1), channel_axis=-1)
    assert colour.centers.shape == (3, 3)
    assert np.array_equal(colour.labels, flat.truth)


@pytest.mark.parametrize("method", ["adaptive", "fcm"])
def test_slices_keep_their_class_numbers_through_blank_ones(flat, method):
    noise = np.random.default_rng(0).normal(0, 0.05, flat.image.shape)
    truth = np.stack(
        [flat.truth, flat.truth, np.minimum(flat.truth, 2), *np.ones((2, 64, 72), int)]
    )
    image = np.stack([flat.image, flat.image * 1.15, (truth[2] - 1) / 2 + noise, noise, 0 * noise])
    result = fcm.segment(image, method=method, frame_axes=0)
    assert (result.labels == truth).mean(axis=(1, 2)).min() > 0.999


def test_time_points_are_not_neighbours(solid):
    series = np.stack([solid.image, solid.image[::-1]], axis=-1)
    labels = fcm.segment(series, frame_axes=-1, spacing=(2, 1, 1)).labels
    assert (labels[..., 0] == solid.truth).mean() > 0.999
    assert np.array_equal(labels[..., 1], labels[::-1, ..., 0])


def test_labels_stored_as_floats_are_rounded(flat):
    fixes = np.zeros(flat.image.shape)
    fixes[0, :2] = 0.988, 2.02
    assert fcm.segment(flat.image, fixes=fixes).labels[0, :2].tolist() == [1, 2]
    assert fcm.score(flat.truth, flat.truth - 0.012).accuracy == 1


@settings(max_examples=8 * settings().max_examples)
@given(data=st.data())
def test_any_input_gives_valid_memberships_or_a_refusal(data):
    shape = data.draw(arrays.array_shapes(min_dims=1, max_dims=3, max_side=14))
    channels = data.draw(st.sampled_from([1, 1, 2, 3]))
    dtype = data.draw(st.sampled_from(["?", "u1", ">i2", "i8", "f2", "f4", "f8"]))
    image = data.draw(arrays.arrays(dtype, (channels, *shape)))
    if data.draw(st.booleans()):
        image = np.where(
            image == image.flat[0], np.random.default_rng(0).random(image.shape) * 9, image
        )
    mask = data.draw(st.none() | arrays.arrays(bool, shape, fill=st.just(True)))
    optional = {
        "preset": st.sampled_from(list(PRESETS)),
        "method": st.sampled_from(list(METHODS)),
        "n_classes": st.integers(2, 6),
        "m": st.sampled_from([1.0001, 1.5, 3, 50]),
        "alpha": st.sampled_from([0, 1000]),
        "radius": st.integers(1, 3),
        "sigma": st.sampled_from([1e-30, 1, 1e30]),
        "p": st.sampled_from([0, 5]),
        "q": st.sampled_from([0.1, 5]),
        "bias": st.booleans(),
        "mixed": st.booleans(),
        "distance": st.just("mahalanobis"),
        "init": st.sampled_from(["random", "kmeans"]),
        "filter": st.sampled_from(["gaussian", "median", "bilateral"]),
        "equalize": st.booleans(),
        "edges": st.booleans(),
        "color": st.sampled_from(["rgb", "hsv", "lab"]),
        "texture": st.sampled_from(["gabor", "cooccurrence"]),
        "spacing": st.tuples(*[st.sampled_from([0.1, 1, 7])] * len(shape)),
        "frame_axes": st.just(1),
        "examples": arrays.arrays("u1", shape, elements=st.integers(0, 3), fill=st.just(0)),
    }
    names = data.draw(st.sets(st.sampled_from(list(optional)), max_size=6))
    options = {name: data.draw(optional[name], label=name) for name in sorted(names)}
    try:
        result = fcm.segment(image, mask=mask, channel_axis=0, max_iter=8, **options)
    except fcm.InputError as refusal:
        assert len(str(refusal)) > 20
        return
    inside = result.labels > 0
    assert result.labels.shape == shape
    assert result.memberships.min() >= 0
    np.testing.assert_allclose(result.memberships.sum(axis=0), inside, atol=1e-4)
    assert np.array_equal(result.memberships.argmax(axis=0)[inside] + 1, result.labels[inside])
    assert np.isfinite(result.centers).all()


@pytest.mark.parametrize("count", [20, 80, 400])
def test_many_hot_pixels_take_no_class(count):
    phantom = phantoms.patches((192, 192), noise=0.03)
    image = phantom.image * 120 + 60
    image.flat[np.random.default_rng(0).choice(image.size, count)] = 4095
    assert (fcm.segment(image).labels == phantom.truth).mean() > 0.985


def test_tiny_bright_spots_are_not_hot_pixels_or_impulses():
    rng = np.random.default_rng(0)
    spots = ndimage.binary_dilation(rng.random((256, 256)) < 0.003)
    for image in (rng.poisson(0.05 + 10 * spots), rng.normal(1000 * spots, 1)):
        assert fcm.score(fcm.segment(image, 2).labels, spots + 1).mean_dice > 0.95
