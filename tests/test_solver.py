"""Starts, stops, repeatability and settings."""

import os
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import napari_fcm as fcm
from napari_fcm.analysis import phantoms
from napari_fcm.core.methods import METHODS
from napari_fcm.core.threads import parallel_map


@pytest.mark.parametrize("init", ["auto", "random", "kmeans", "evolution", [1, 0.4, 0.1]])
def test_every_start_gives_the_same_numbered_classes(flat, init):
    result = fcm.segment(flat.image, method="fcm", init=init)
    np.testing.assert_allclose(result.centers.ravel(), [0, 0.5, 1], atol=0.01)
    assert np.array_equal(result.labels, flat.truth)


def test_several_starts_keep_the_best():
    image = phantoms.patches((60, 60), 6, noise=0.01).image
    one, many = (
        [
            fcm.segment(image, 6, method="fcm", m=1.2, init="random", seed=seed, n_init=n).objective
            for seed in range(6)
        ]
        for n in (1, 20)
    )
    assert np.less_equal(many, one).all()
    assert max(many) < max(one) / 2


@pytest.mark.parametrize("stop", ["memberships", "centers", "objective"])
def test_a_finer_tolerance_takes_more_iterations(stop):
    image = phantoms.patches((60, 60), noise=0.3).image
    coarse, fine = (
        fcm.segment(image, method="fcm", stop=stop, tol=tol, init="random") for tol in (1e-2, 1e-5)
    )
    assert coarse.converged and fine.converged
    assert coarse.n_iter < fine.n_iter


@pytest.mark.parametrize("method", ["fcm", "adaptive"])
@pytest.mark.parametrize("size", [60, 300])
def test_the_iteration_cap_is_reported(method, size):
    result = fcm.segment(
        phantoms.patches((size, size), noise=0.3).image, method=method, max_iter=2, tol=1e-7
    )
    assert (result.converged, result.n_iter) == (False, 2)
    assert "Not converged" in result.warnings[0]


def test_merged_centres_and_empty_classes_are_reported(flat):
    result = fcm.segment(flat.image, method="fcm", init=[0, 0, 1])
    assert "classes 1, 2 merged" in " ".join(result.warnings)
    assert "Class 2 is empty" in " ".join(result.warnings)
    assert fcm.segment(flat.image).warnings == ()


@pytest.mark.parametrize("method", ["fcm", "adaptive"])
def test_the_start_finds_a_small_class(method):
    truth = np.ones((300, 300), np.uint8)
    truth[150:], truth[20:36, 20:36] = 2, 3
    image = truth + np.random.default_rng(0).normal(0, 0.06, truth.shape)
    assert np.array_equal(fcm.segment(image, method=method).labels, truth)


def test_any_number_of_threads_gives_the_same_bits():
    script = (
        "import hashlib, napari_fcm as fcm; from napari_fcm.analysis.phantoms import head\n"
        "p = head((64, 100, 84))\n"
        "for options in ({'preset': 'brain-t1'}, {'method': 'flicm'}, {'method': 'fcm'}):\n"
        "    u = fcm.segment(p.image, max_iter=30, **options).memberships\n"
        "    print(hashlib.sha256(u).hexdigest())"
    )
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", script],
            env={**os.environ, "NUMBA_NUM_THREADS": n, "OPENBLAS_NUM_THREADS": n},
        )
        for n in ("1", "5")
    }
    assert len(outputs) == 1


def test_importing_loads_neither_qt_nor_napari():
    script = "import sys, napari_fcm.cli; print([*{'napari', 'qtpy', 'dask'} & {*sys.modules}])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


@pytest.mark.parametrize("method", METHODS)
def test_nothing_outside_the_mask_matters(solid, method):
    mask = np.zeros(solid.image.shape, bool)
    mask[2:, 5:25, 4:] = True
    mask[5, 10:14, 10:14] = False
    first, second = (
        fcm.segment(np.where(mask, solid.image, outside), mask=mask, method=method, bias=True)
        for outside in (0, 1e9)
    )
    assert np.array_equal(first.memberships, second.memberships)
    assert not first.memberships[:, ~mask].any()


@pytest.mark.parametrize(
    "options", [{}, {"bias": True}, {"method": "kfcm_s2"}, {"distance": "mahalanobis"}]
)
def test_a_fit_applies_to_another_image(options):
    first, second = (phantoms.patches((80, 90), noise=0.05, seed=seed) for seed in (0, 5))
    fit = pickle.loads(pickle.dumps(fcm.segment(first.image, **options)))
    two_classes = np.where(second.truth == 3, 1, second.truth)
    applied = fit.apply(second.image - (second.truth == 3))
    assert np.array_equal(applied.centers, fit.centers)
    assert (applied.labels == two_classes).mean() > 0.995
    with pytest.raises(fcm.InputError, match="channel"):
        fit.apply(np.stack([second.image] * 2), channel_axis=0)


@pytest.mark.parametrize("method", ["fcm", "fcm_s1", "flicm"])
def test_memory_stays_within_its_budget(method):
    image = phantoms.patches((120, 128, 128)).image
    fcm.segment(image[:3], method=method)
    tracemalloc.start()
    fcm.segment(image, method=method, max_iter=3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak / image.size <= 8 * 3 + 16


def test_presets_and_methods_are_defaults_that_can_be_overridden():
    settings = fcm.Settings.of(preset="brain-t1", bias=False, method="sfcm")
    assert (settings.bias, settings.radius, settings.class_names[0]) == (False, 2, "CSF")
    assert settings.replace(method="fcm_s1").radius == 1
    assert settings.replace(radius=3).replace(method="fcm_s1").radius == 3
    assert settings.replace(n_classes=4).class_names == ()
    assert fcm.Settings.of(**settings.overrides()) == settings
    assert settings.overrides() == {"preset": "brain-t1", "method": "sfcm", "bias": False}
    assert fcm.Settings.model_validate_json(settings.model_dump_json()) == settings


def test_names_may_be_typed_as_papers_write_them():
    typed = fcm.Settings.of(preset=" CT", method="FLICM", m=1.5)
    assert typed == fcm.Settings.of(preset="ct", method="flicm", m=1.5)
    assert typed.replace(preset="Ct") == typed


def test_work_on_the_pool_may_use_the_pool():
    nested = parallel_map(lambda start: sum(parallel_map(abs, [start, -1])), range(64))
    assert nested == list(range(1, 65))
