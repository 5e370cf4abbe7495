"""The shell command, on one file and on many."""

import hashlib
import json
import re
import subprocess
import sys
import time
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from scans import blocks, write_nifti
from shell import COMMAND, run, table

import napari_fcm as fcm
from napari_fcm.analysis import phantoms
from napari_fcm.core.atomic import staged

PLAIN = ("--method", "fcm")


def labels_in(path):
    return np.asarray(nib.load(path).dataobj)


def test_one_scan_gives_the_named_files_and_replays(tmp_path, head):
    affine = np.diag([*head.spacing, 1])
    scan = write_nifti(tmp_path / "scan.nii.gz", head.image, affine)
    mask = write_nifti(tmp_path / "mask.nii.gz", head.truth, affine)
    assert (
        run(
            "segment",
            scan,
            "--out",
            tmp_path / "a",
            "--preset",
            "brain-t1",
            "--mask",
            mask,
            "--m",
            1.8,
        ).code
        == 0
    )
    saved = json.loads((tmp_path / "a" / "scan_settings.json").read_text())
    assert (saved["format_version"], saved["package_version"]) == (2, fcm.__version__)
    assert saved["input"]["sha256"] == hashlib.sha256(scan.read_bytes()).hexdigest()
    labels = labels_in(tmp_path / "a" / "scan_labels.nii.gz")
    assert [(row["input"], row["name"], int(row["voxels"])) for row in table(tmp_path / "a")] == [
        (str(scan), name, (labels == label).sum())
        for label, name in enumerate(["CSF", "Grey matter", "White matter"], 1)
    ]
    run(
        "segment",
        scan,
        "--out",
        tmp_path / "b",
        "--settings",
        tmp_path / "a" / "scan_settings.json",
    )
    for kind in ("labels", "memberships"):
        assert len({(tmp_path / out / f"scan_{kind}.nii.gz").read_bytes() for out in "ab"}) == 1


def test_odd_names_and_equal_names_never_collide(tmp_path):
    names = ["é a/SCAN.NII.GZ", "b/scan.nii.gz", "b/scan.nii", "c/[1] ö.nii", "c/=1+1.nii"]
    paths = []
    for seed, name in enumerate(names):
        paths.append(tmp_path / name)
        write_nifti(paths[-1].with_name(paths[-1].name.lower()), blocks(seed=seed)).rename(
            paths[-1]
        )
    out = tmp_path / "out"
    assert run("segment", *paths[:-1], "--out", out, *PLAIN).code == 0
    later = write_nifti(tmp_path / "d" / "[1] ö.nii", blocks(seed=5))
    assert run("segment", paths[-1], later, "--out", out, *PLAIN).code == 0
    assert {labels_in(path).tobytes() for path in out.glob("*_labels.*")} == {
        (blocks(seed=seed) // 100).astype(np.uint8).tobytes() for seed in range(6)
    }
    assert len(table(out)) == 18


def test_users_text_stays_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_nifti(tmp_path / "=1+1.nii", blocks())
    (tmp_path / "s.json").write_text(
        json.dumps({"class_names": ["=1+1", "<script>alert(1)</script>"]})
    )
    run("segment", "=1+1.nii", "--out", "out", "--settings", "s.json")
    first = table(tmp_path / "out")[0]
    assert (first["input"], first["name"]) == ("'=1+1.nii", "'=1+1")
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert "<script>" not in page and "&lt;script&gt;" in page


def test_a_bad_file_is_recorded_and_an_outlier_flagged(tmp_path):
    paths = [write_nifti(tmp_path / f"s{i}.nii", blocks() * (i + 1)) for i in range(6)]
    for i in range(6):
        mask = np.ones((9, 11, 13), np.uint8)
        mask[: 5 * (i == 3)] = 0
        write_nifti(tmp_path / f"s{i}_mask.nii", mask)
    paths[1].write_bytes(b"not a scan")
    done = run(
        "segment", *paths, "--mask", "{folder}/{name}_mask.nii", "--out", tmp_path / "out", *PLAIN
    )
    assert done.code == 1 and "s1.nii: failed" in done.text and "Traceback" not in done.text
    assert len(table(tmp_path / "out")) == 15
    assert np.array_equal(labels_in(tmp_path / "out" / "s5_labels.nii"), blocks() // 100)
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert [part.count("s3.nii") for part in page.split("<section>") if "Outlier" in part] == [1]
    assert (
        "Failed: Cannot open" in page
        and page.count("data:image/png") == 5
        and "http" not in page.split("base64")[0]
    )


def test_an_input_that_fails_keeps_its_files_but_not_its_rows(tmp_path):
    paths = [write_nifti(tmp_path / f"s{i}.nii", blocks(seed=i)) for i in range(2)]
    run("segment", *paths, "--out", tmp_path / "out", *PLAIN)
    paths[0].write_bytes(b"not a scan")
    assert run("segment", *paths, "--out", tmp_path / "out", *PLAIN).code == 1
    assert {row["result"] for row in table(tmp_path / "out")} == {"s1"}
    assert (tmp_path / "out" / "s0_labels.nii").exists()


def test_a_second_run_resumes_and_keeps_hand_corrections(tmp_path):
    paths = [write_nifti(tmp_path / f"s{i}.nii", blocks(seed=i)) for i in range(3)]
    out = tmp_path / "out"
    run("segment", *paths, "--out", out, *PLAIN)
    edited = write_nifti(out / "s0_labels.nii", np.full((9, 11, 13), 2, np.uint8)).read_bytes()
    (out / "s1_labels.nii").unlink()
    again = run("segment", *paths, "--out", out, *PLAIN).text
    assert "s0.nii: kept" in again and "s1.nii: done" in again and "s2.nii: up to date" in again
    changed = run("segment", *paths, "--out", out, "--classes", 2).text
    assert "s0.nii: kept" in changed and "s2.nii: done" in changed
    assert (out / "s0_labels.nii").read_bytes() == edited
    assert [int(row["voxels"]) for row in table(out)[:3]] == [0, 9 * 11 * 13, 0]


def test_labels_from_elsewhere_are_not_replaced(tmp_path):
    scan, theirs = (write_nifti(tmp_path / name, blocks()) for name in ("a.nii", "a_labels.nii"))
    done = run("segment", scan, "--out", tmp_path)
    assert done.code == 1 and "not from napari-fcm" in done.text
    assert np.array_equal(labels_in(theirs), blocks())


def test_killing_a_batch_leaves_only_whole_files(tmp_path):
    image = phantoms.patches((50, 90, 90)).image
    paths = [write_nifti(tmp_path / f"s{i}.nii.gz", image + i) for i in range(10)]
    out = tmp_path / "out"
    with subprocess.Popen([*COMMAND, "segment", *paths, "--out", out]) as process:
        while process.poll() is None and not (
            any(out.glob("*_labels.*")) and any(out.glob(".napari*"))
        ):
            time.sleep(0.002)
        process.kill()
    finished = list(out.glob("*_labels.*"))
    assert 0 < len(finished) < 10
    assert all(labels_in(path).shape[:3] == image.shape for path in out.glob("*.nii.gz"))
    done = run("segment", *paths, "--out", out)
    assert (done.code, done.text.count("up to date"), len(table(out))) == (0, len(finished), 30)
    assert not any(out.glob(".napari*"))


@pytest.mark.parametrize("renames", range(1, 6))
def test_a_save_that_is_cut_short_at_any_file_is_done_again(tmp_path, renames):
    scan, out = write_nifti(tmp_path / "a.nii", blocks()), tmp_path / "out"
    run("segment", scan, "--out", out, "--classes", 2, *PLAIN)
    dying = (
        "import os, sys; from napari_fcm.cli import main; seen = []\n"
        "def hook(event, about):\n"
        "    if event == 'os.rename' and '.napari-fcm-' in str(about[0]):\n"
        f"        seen.append(1); len(seen) < {renames} or os._exit(9)\n"
        "sys.addaudithook(hook); main()"
    )
    assert (
        subprocess.run(
            [sys.executable, "-c", dying, "segment", scan, "--out", out, *PLAIN]
        ).returncode
        == 9
    )
    assert "a.nii: done" in run("segment", scan, "--out", out, *PLAIN).text
    assert np.array_equal(labels_in(out / "a_labels.nii"), blocks() // 100)


def test_an_extra_channel_and_slices(tmp_path):
    first = write_nifti(tmp_path / "t1.nii", np.minimum(blocks(), 200))
    second = write_nifti(tmp_path / "t2.nii", np.maximum(blocks(), 200) * 50)
    assert (
        run(
            "segment", first, "--channel", second, "--slices", "--out", tmp_path / "out", *PLAIN
        ).code
        == 0
    )
    assert fcm.score(labels_in(tmp_path / "out" / "t1_labels.nii"), blocks()).accuracy == 1


def test_score_and_compare(tmp_path):
    scan, truth = (
        write_nifti(tmp_path / "a.nii", blocks()),
        write_nifti(tmp_path / "t.nii", blocks() // 100),
    )
    assert "mean Dice 1.0000" in run("score", truth, truth).text
    done = run(
        "compare",
        scan,
        "--methods",
        "fcm, flicm",
        "--reference",
        truth,
        "--csv",
        tmp_path / "c.csv",
    )
    assert done.code == 0
    assert [row["method"] for row in table(tmp_path, "c.csv")] == ["fcm", "flicm"]
    assert float(table(tmp_path, "c.csv")[0]["accuracy"]) == 1


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["--help"], 0, "compare"),
        (["--version"], 0, fcm.__version__),
        (["segment", "--help"], 0, "--classes"),
        (["segment", "a.nii"], 2, "--out"),
        (["segment", "a.nii", "--out", "o", "--m", "1"], 2, "greater than 1"),
        (["segment", "a.nii", "--out", "o"], 1, "no such file"),
        (["score", "a.nii", "b.nii"], 1, "no such file"),
        (["a.nii"], 1, "no such file"),
        (["segmnet"], 2, "No such command"),
    ],
)
def test_exit_codes(tmp_path, monkeypatch, arguments, code, words):
    monkeypatch.chdir(tmp_path)
    done = run(*arguments)
    assert done.code == code
    assert words in re.sub(r"\x1b\[[\d;]*m", "", done.text)


def test_segment_imports_no_qt(tmp_path):
    script = (
        "import atexit, sys; from napari_fcm.cli import main\n"
        "atexit.register(lambda: print([*{'qtpy', 'napari', 'PyQt6'} & {*sys.modules}]))\n"
        "main()"
    )
    scan = write_nifti(tmp_path / "a.nii", blocks())
    assert subprocess.check_output(
        [sys.executable, "-c", script, "segment", scan, "--out", tmp_path], text=True
    ).endswith("[]\n")


def test_an_entered_voxel_size_never_overrules_a_files_own(tmp_path):
    scan = write_nifti(tmp_path / "a.nii", blocks(), np.diag([1, 1.2, 3, 1]))
    run("segment", scan, "--out", tmp_path, "--voxel-size", "9,9,9")
    assert sum(float(row["volume_ml"]) for row in table(tmp_path)) == pytest.approx(
        blocks().size * 0.0036
    )


def test_corrections_count_after_the_inputs_have_moved(tmp_path):
    out = tmp_path / "out"
    run("segment", write_nifti(tmp_path / "old" / "a.nii", blocks()), "--out", out)
    write_nifti(out / "a_labels.nii", np.full((9, 11, 13), 2, np.uint8))
    (tmp_path / "old").rename(tmp_path / "new")
    assert "kept" in run("segment", tmp_path / "new" / "a.nii", "--out", out).text
    assert [int(row["voxels"]) for row in table(out)] == [0, blocks().size, 0]
    assert json.loads((out / "a_settings.json").read_text())["input"]["path"] == "../new/a.nii"


def test_no_file_of_an_earlier_run_passes_for_a_new_ones(tmp_path):
    scan = write_nifti(tmp_path / "a.nii", blocks())
    run("segment", scan, "--out", tmp_path)
    run("segment", scan, "--out", tmp_path, "--classes", 2, "--no-memberships")
    assert not (tmp_path / "a_memberships.nii").exists()
    run("segment", *tmp_path.glob("*.nii"), "--out", tmp_path, "--classes", 2)
    assert labels_in(tmp_path / "a_memberships.nii").shape[-1] == len(table(tmp_path)) == 2


def test_a_table_that_the_user_changed_is_kept(tmp_path):
    scan = write_nifti(tmp_path / "a.nii", blocks())
    (tmp_path / "volumes.csv").write_text("mine")
    for _ in range(2):
        run("segment", scan, "--out", tmp_path)
    assert [path.read_text() for path in tmp_path.glob("*yours*")] == ["mine"]


def test_a_store_survives_when_its_successor_cannot_be_moved_in(tmp_path, monkeypatch):
    (old := tmp_path / "a.zarr").mkdir()
    (old / "chunk").write_text("the user's labels")

    def refuse(*_):
        raise PermissionError("in use by another program")

    monkeypatch.setattr(Path, "replace", refuse)
    with pytest.raises(PermissionError), staged(tmp_path) as place:
        place("a.zarr").mkdir()
    assert (old / "chunk").read_text() == "the user's labels" and list(tmp_path.iterdir()) == [old]
