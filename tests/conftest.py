import os
from pathlib import Path

# Numba would load kernels that were compiled without bounds checks.
if os.environ.get("NUMBA_BOUNDSCHECK"):
    os.environ["NUMBA_CACHE_DIR"] = str(Path(__file__).parents[1] / ".numba_cache")
# The layer that Apple Silicon gets, and the only one that shows a clash with napari's kernels.
os.environ["NUMBA_THREADING_LAYER"] = "workqueue"

import npe2
import pytest
from hypothesis import Phase, settings

from napari_fcm.analysis import phantoms

# Shrinking a failure takes minutes; the thorough profile does it.
settings.register_profile(
    "seeded",
    phases=[Phase.generate],
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
)
settings.register_profile("thorough", deadline=None, database=None, max_examples=1500)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))


@pytest.fixture(autouse=True)
def state_folder(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("state")
    monkeypatch.setenv("NAPARI_FCM_STATE", str(folder))
    return folder


@pytest.fixture(scope="session")
def head():
    return phantoms.head((64, 100, 84))


@pytest.fixture
def flat():
    return phantoms.patches((64, 72), noise=0.05)


@pytest.fixture
def solid():
    return phantoms.patches((12, 30, 34), noise=0.05)


@pytest.fixture
def window(make_napari_viewer, npe2pm, caplog):
    from window import Window

    npe2pm.register(npe2.PluginManifest.from_distribution("napari-fcm"))
    viewer = make_napari_viewer(show=True)
    viewer.window.resize(1366, 740)
    yield Window(viewer)
    # The panel shows a fault of ours as a message, which a test might not read.
    assert not [each for each in caplog.get_records("call") if each.name == "napari_fcm"]
