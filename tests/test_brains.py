"""The brain presets in Python: the atlas, its mask and structures, and where it does not suit."""

import dask.array as da
import nibabel as nib
import numpy as np
import pytest
from heads import LEFT, RIGHT, assert_agree, dice, icbm, icbm_tissues, in_contrast, write_head
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.transform import Rotation

import napari_fcm as fcm
from napari_fcm.analysis import phantoms
from napari_fcm.core.methods import METHODS
from napari_fcm.core.types import finish
from napari_fcm.pipeline.segment import segment_job, split_arguments
from napari_fcm.priors.registration import forget

T2, FLAIR = (900, 380, 280), (20, 300, 240)


def brain(image, head, **options):
    return fcm.segment(image, **{"preset": "brain", "spacing": head.spacing, **options})


def sizes(result):
    return np.bincount(result.labels.ravel(), minlength=4)[2:4]


def agreement(result, head):
    return (result.labels == head.truth)[head.truth > 1].mean()


@pytest.fixture(scope="module")
def whole(head):
    return brain(head.image, head)


@pytest.fixture(scope="module")
def average():
    scan = fcm.read(icbm("t1").get_filename())
    return scan, fcm.segment(scan, preset="brain")


def test_an_average_of_real_brains_gets_its_tissues(average):
    scan, result = average
    labels, truth = scan.grid.store(result.labels).T, icbm_tissues()
    assert np.array_equal(labels > 0, truth > 0)
    assert (labels != truth)[truth > 0].mean() < 0.09
    assert result.warnings == () and result.atlas_fit > 0.6


@pytest.mark.parametrize(
    ("place", "left", "right"),
    [
        ((11, -18, 8), 10, 49), ((13, 12, 10), 11, 50), ((26, 3, 0), 12, 51),
        ((19, -3, -1), 13, 52), ((28, -20, -16), 17, 53), ((23, -4, -20), 18, 54),
        ((8, 0, 20), 4, 43), ((26, -15, 34), 2, 41), ((35, -70, -32), 8, 47),
        ((3, -26, -32), 16, 16),
    ],
)  # fmt: skip
def test_structures_lie_at_their_mni_coordinates(average, place, left, right):
    scan, result = average
    stored = scan.grid.store(result.structures).T
    points = nib.affines.apply_affine(
        np.linalg.inv(scan.grid.affine), [[-1, 1, 1], [1, 1, 1]] * np.array(place)
    )
    assert stored[*points.round().astype(int).T].tolist() == [left, right]


def test_the_structures_add_up_to_the_intracranial_volume(average):
    result = average[1]
    *parts, total = result.structure_volumes()
    assert total.name == "Intracranial volume"
    assert total.volume_ml == pytest.approx(sum(row.volume_ml for row in result.volumes()))
    assert sum(row.voxels for row in parts) == total.voxels == np.count_nonzero(result.labels)
    assert {row.label: row.name for row in parts}[49] == "Right thalamus"


def test_a_whole_head_is_masked_corrected_and_labelled(whole, head):
    assert dice(whole.mask, head.truth > 0) > 0.95
    assert whole.mask[head.truth > 1].mean() > 0.995
    assert not whole.mask[ndimage.distance_transform_edt(head.truth == 0, head.spacing) > 8].any()
    assert agreement(whole, head) > 0.88
    assert [row.name for row in whole.volumes()] == ["CSF", "Grey matter", "White matter"]
    clean, inside = phantoms.head(head.image.shape, noise=0, bias=0).image, head.truth > 1
    gain = phantoms.head(head.image.shape, noise=0).image[inside] / clean[inside]
    assert np.std(whole.bias_field[inside] / gain) < np.std(gain) / 2
    np.testing.assert_allclose(whole.corrected * whole.bias_field, head.image, rtol=1e-5)
    np.testing.assert_allclose(whole.memberships.sum(axis=0), whole.mask, atol=1e-5)


@pytest.mark.parametrize("unit", [1, 1e-3, 1e3, None])
def test_the_mask_needs_no_unit(head, unit):
    image = phantoms.head((80, 101, 83))  # Without a spacing, voxels count as cubes.
    mask = fcm.brain_mask(image.image, unit and np.multiply(image.spacing, unit))
    assert mask.dtype == bool and dice(mask, image.truth > 0) > 0.95


@pytest.mark.parametrize(("preset", "levels"), [("brain", T2), ("brain-t2", T2), ("brain", FLAIR)])
def test_other_contrasts_number_the_tissues_alike(head, preset, levels):
    result = brain(in_contrast(head, levels), head, preset=preset)
    assert agreement(result, head) > 0.8
    assert np.array_equal(np.argsort(result.centers[:, 0]), np.argsort(levels))


def test_a_brain_with_no_noise_or_blur_comes_out_as_it_is(head):
    assert agreement(brain(np.array([0, 20, 60, 100], "u1")[head.truth], head), head) > 0.95


def test_a_second_channel_helps(whole, head):
    both = brain(np.stack([head.image, in_contrast(head, T2)]), head, channel_axis=0)
    assert agreement(both, head) > agreement(whole, head)
    assert both.bias_field.shape == (2, *head.truth.shape)


def changed(head):
    image, inside = head.image, head.truth > 0
    centre = sum(axis**2 for axis in np.ix_(*(np.linspace(-1, 1, size) for size in image.shape)))
    outline = ndimage.binary_fill_holes(ndimage.binary_closing(image > 250, iterations=3))
    return {
        "zeros in the air": np.where(image < 60, 0, image),
        "padded": np.pad(image, 9),
        "a long neck": np.pad(image, ((0, 30), (0, 0), (0, 0)), mode="edge"),
        "a bright centre": image * (1 + 1.5 * np.exp(-2.5 * centre)),
        "z-scored": np.where(outline, (image - image[outline].mean()) / image[outline].std(), 0),
        "stripped, on a fill of -1": np.where(inside, image / image.max(), -1),
        "stripped, on NaN": np.where(inside, image, np.nan),
        "a hot pixel": image + 1e6 * (image == image.max()),
        "tiny values": image.astype(float) * 1e-60,
        "big-endian integers": image.astype(">i2"),
    }


def test_what_pipelines_do_to_a_scan_moves_no_volume(whole, head):
    for name, image in changed(head).items():
        result = brain(image, head)
        assert result.warnings == (), name
        np.testing.assert_allclose(sizes(result), sizes(whole), rtol=0.04, err_msg=name)


@settings(max_examples=6)
@given(st.permutations(range(3)), st.sets(st.integers(0, 2)), st.integers(0, 999))
def test_any_axis_order_and_tilt_give_the_same_brain(whole, head, order, flipped, seed):
    turn = Rotation.from_rotvec(np.random.default_rng(seed).uniform(-20, 20, 3), degrees=True)
    matrix = turn.as_matrix() * np.divide.outer(head.spacing, head.spacing).T
    image = np.pad(head.image, 12)
    middle = (np.array(image.shape) - 1) / 2
    image = ndimage.affine_transform(image, matrix, middle - matrix @ middle)
    image = np.flip(image.transpose(order), tuple(flipped))
    result = fcm.segment(image, preset="brain", spacing=np.take(head.spacing, order))
    np.testing.assert_allclose(sizes(result), sizes(whole), rtol=0.05)
    cerebellum = [np.isin(each.structures, (7, 8)).sum() for each in (result, whole)]
    assert cerebellum[0] == pytest.approx(cerebellum[1], rel=0.05)


def test_memory_order_changes_no_bit(whole, head):
    assert np.array_equal(brain(np.asfortranarray(head.image), head).memberships, whole.memberships)


def test_ventricles_of_300_ml_stay_csf(whole, head):
    distance = ndimage.distance_transform_edt(whole.structures != 4, head.spacing)
    wide = distance <= np.sort(distance, axis=None)[int(3e5 / np.prod(head.spacing))]
    wide &= head.truth > 0
    fluid = np.random.default_rng(0).normal(220, 40, wide.shape) * whole.bias_field
    result = brain(np.where(wide, fluid, head.image), head)
    assert (result.labels[wide] == 1).mean() > 0.98
    assert (result.structures[wide] == 4).mean() > 0.6


def test_sides_need_an_orientation_that_the_brain_agrees_with(whole, head, tmp_path):
    assert not np.isin(whole.structures, RIGHT).any()
    assert "Thalamus" in [row.name for row in whole.structure_volumes()]
    scan = fcm.read(write_head(tmp_path / "right.nii", head))
    sided = fcm.segment(scan, preset="brain").structures
    middle = sided.shape[2] / 2  # The viewer's last axis runs to the left.
    assert np.nonzero(np.isin(sided, RIGHT))[2].max() < middle + 3
    assert np.nonzero(np.isin(sided, LEFT))[2].min() > middle - 3
    for name, affine in (("wrong.nii", np.diag([*head.spacing, 1])), ("none.nii", None)):
        image = nib.Nifti1Image(
            head.image if affine is not None else head.image.T[:, ::-1, ::-1], affine
        )
        image.header.set_zooms(head.spacing if affine is not None else head.spacing[::-1])
        nib.save(image, tmp_path / name)
        found = fcm.segment(fcm.read(tmp_path / name), preset="brain").structures
        assert (found == 10).any() and not np.isin(found, RIGHT).any()


def test_structures_follow_every_correction(whole, head):
    assert_agree(whole.structures, whole.labels)
    fixes = np.zeros(head.truth.shape, int)
    fixes[20:24], fixes[26:28], fixes[30:32], fixes[34:36], fixes[40] = 1, 2, 3, 4, -1
    cleanup = [{"action": "open", "size": 1}]
    for result in (
        whole.fixed(fixes),
        brain(head.image, head, balance=(0, 0.3, 0), cleanup=cleanup),
    ):
        assert not np.array_equal(result.labels, whole.labels)
        assert_agree(result.structures, result.labels)


def test_balance_and_examples_move_borders_under_the_atlas(whole, head):
    greyer = brain(head.image, head, balance=whole.balance_for(1, 1.05 * whole.boundaries[1]))
    assert sizes(greyer)[0] > 1.04 * sizes(whole)[0]
    examples = np.zeros_like(whole.labels)
    examples[24] = greyer.labels[24]
    taught = brain(head.image, head, examples=examples)
    assert (taught.labels != greyer.labels).sum() < (whole.labels != greyer.labels).sum() / 2


@pytest.mark.parametrize("method", METHODS)
def test_every_method_takes_the_priors(whole, head, method):
    deep = np.isin(whole.structures, (10, 13))  # By brightness, much of it is white matter.
    guided = brain(head.image, head, method=method, max_iter=5)
    assert (guided.labels[deep] == 2).mean() > 0.85


def test_no_setting_or_mask_registers_again(head):
    def registers(**options):
        stages = []
        inputs, chosen = split_arguments(head.image.copy(), {"spacing": head.spacing, **options})
        finish(segment_job(inputs, chosen), lambda progress: stages.append(progress.stage))
        return "Finding the brain" in stages

    forget()
    assert registers(preset="brain")
    assert not registers(preset="brain-t1", m=1.5, bias=False, mask=head.truth)
    assert registers(preset="brain", spacing=np.multiply(head.spacing, 1.1))


@pytest.mark.parametrize("axis", range(3))
def test_slices_use_the_volumes_registration(whole, head, axis):
    slices = brain(head.image, head, frame_axes=axis)
    assert (slices.structures == whole.structures)[whole.mask].mean() > 0.94
    np.testing.assert_allclose(slices.bias_field, whole.bias_field, rtol=1e-4)


def test_each_time_point_is_a_head_of_its_own(whole, head):
    series = np.stack([head.image, 3 * head.image[:, :, ::-1]])
    result = brain(series, head, frame_axes=0)
    assert (result.labels[0] == whole.labels).mean() > 0.98
    assert (result.labels[1, :, :, ::-1] == whole.labels).mean() > 0.98
    assert (whole.apply(series[1], spacing=head.spacing).labels == result.labels[1]).mean() > 0.99


def test_blocks_give_the_labels_of_one_piece(whole, head, tmp_path):
    lazy = da.from_array(head.image, 40)
    fcm.segment_blocks(
        lazy, tmp_path / "l.zarr", preset="brain", spacing=head.spacing, mask=whole.mask
    )
    assert (np.asarray(fcm.read(tmp_path / "l.zarr").channels[0]) != whole.labels).mean() < 1e-4


def test_a_mask_of_the_whole_head_makes_no_litres_of_csf(whole, head):
    result = brain(head.image, head, mask=np.ones(head.truth.shape))
    assert np.array_equal(result.labels, whole.labels) and "far beyond" in result.warnings[0]
    assert np.array_equal(brain(head.image, head, preset="general", atlas="on").mask, whole.mask)


def unsuited(head):
    rng, skull = np.random.default_rng(0), (head.truth == 0) & (head.image < 200)
    near = ndimage.distance_transform_edt(head.truth == 0, head.spacing) < 9
    return {
        "noise": rng.random(head.image.shape),
        "patches": phantoms.patches(head.image.shape).image,
        "half a head": head.image[:, :, :42],
        "a slab": head.image[22:36],
        "a slice": head.image[28:29],
        "a CT": np.where(skull & near, 3000, head.image),
    }


def test_what_is_no_whole_head_is_refused_or_with_a_mask_done_without_the_atlas(head):
    for name, image in unsuited(head).items():
        with pytest.raises(fcm.InputError, match=r"No whole human head.*give a mask"):
            brain(image, head)
        result = brain(image, head, mask=image > np.quantile(image, 0.3))
        assert result.structures is None and result.atlas_fit is None, name
        assert "atlas was not used" in result.warnings[0], name
    with pytest.raises(fcm.InputError, match="almost blank"):
        brain(np.zeros((40, 40, 40)), head)


@pytest.mark.parametrize("levels", [(220, 640, 1000), T2])
def test_a_bare_slice_slab_or_small_brain_runs_without_the_atlas(head, levels):
    image = in_contrast(head, levels)
    parts = [np.s_[index : index + 1] for index in (16, 24, 32)]
    for part, scale in [*((part, 1) for part in parts), (np.s_[22:32], 1), (np.s_[:], 0.4)]:
        result = brain(image[part], head, spacing=np.multiply(head.spacing, scale))
        assert "atlas was not used" in result.warnings[0]
        assert np.array_equal(result.labels > 0, head.truth[part] > 0)
        assert (result.labels == head.truth[part])[head.truth[part] > 0].mean() > 0.8


def test_the_atlas_can_be_turned_off_or_insisted_on(whole, head):
    off = brain(head.image, head, atlas=False)
    assert off.structures is None and off.warnings == () and np.array_equal(off.mask, whole.mask)
    with pytest.raises(fcm.InputError, match="no structures"):
        off.structure_volumes()
    top = brain(head.image[:30], head, atlas="on")
    assert "on request" in top.warnings[0]
    assert (top.labels == whole.labels[:30])[whole.mask[:30]].mean() > 0.9
    assert "3 classes and not 4" in brain(head.image, head, n_classes=4).warnings[0]
    with pytest.raises(fcm.InputError, match="single slice"):
        brain(head.image[28:29], head, atlas="on")
