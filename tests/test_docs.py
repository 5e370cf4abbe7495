"""The docs' examples, and the package as users install it."""

import re
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

from napari_fcm.core.methods import METHODS

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    page
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"))
    if EXAMPLE.search(page.read_text("utf-8"))
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(EXAMPLE.findall(page.read_text("utf-8"))), names)
    assert {"result", "method"} & set(names)


def test_every_method_is_described():
    page = (ROOT / "docs" / "methods.md").read_text("utf-8")
    assert [name for name in METHODS if f"`{name}`" not in page] == []


@pytest.mark.skipif(not shutil.which("uv"), reason="builds with uv")
def test_the_wheel_holds_the_manifest_the_report_and_the_atlas(tmp_path):
    subprocess.run(["uv", "build", "--quiet", "--out-dir", tmp_path, ROOT], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {"napari_fcm_manifest/napari.yaml", "napari_fcm/io/saved/report.html"} <= set(
            wheel.namelist()
        )
        data = [each.file_size for each in wheel.infolist() if each.filename.endswith(".npz")]
    assert len(data) == 2 and sum(data) < 2e6
