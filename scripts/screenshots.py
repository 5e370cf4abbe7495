"""Draw the docs' pictures in a real window: python scripts/screenshots.py. Needs a display."""

import os
import sys
import tempfile
from pathlib import Path

import napari
from PIL import Image, ImageDraw
from qtpy.QtTest import QTest

import napari_fcm as fcm
from napari_fcm.analysis import phantoms
from napari_fcm.core.classes import ClassTable
from napari_fcm.core.methods import METHODS

ROOT = Path(__file__).parents[1]
IMAGES = ROOT / "docs" / "images"
sys.path.insert(0, str(ROOT / "tests"))
from window import Window, wait_until  # noqa: E402


def methods_picture(size=160, per_row=6):
    phantom, colours = phantoms.patches((size, size), noise=0.25, seed=2), ClassTable().rgb
    tiles = {
        "image": (phantom.image * 128 + 64).clip(0, 255).astype("uint8"),
        "truth": colours(phantom.truth),
    }
    tiles |= {name: colours(fcm.segment(phantom.image, method=name).labels) for name in METHODS}
    sheet = Image.new(
        "RGB", (per_row * (size + 4), -(-len(tiles) // per_row) * (size + 22)), "white"
    )
    for index, (name, tile) in enumerate(tiles.items()):
        x, y = index % per_row * (size + 4), index // per_row * (size + 22)
        sheet.paste(Image.fromarray(tile), (x, y + 20))
        ImageDraw.Draw(sheet).text((x, y + 3), name, "black", font_size=14)
    sheet.save(IMAGES / "methods.png", optimize=True)


def tutorial_pictures():
    viewer = napari.Viewer()
    viewer.window.resize(1366, 764)
    window = Window(viewer)

    def shoot(name):
        QTest.qWait(600)
        picture = Image.fromarray(viewer.screenshot(canvas_only=False, flash=False)).convert("RGB")
        picture.quantize(256, Image.Quantize.FASTOCTREE).save(IMAGES / f"{name}.png", optimize=True)

    viewer.open_sample("napari-fcm", "head")
    shoot("opened")
    window.segment()
    window.segment()  # The status line then shows a time without compiling.
    shoot("window")
    window.click("Swap with tissues")
    shoot("structures")
    window.click("Swap with tissues")
    window.click("Add a hand-drawn class")
    window.panel.correct.classes.table.item(3, 2).setText("Nucleus")
    window.click("Outline")
    viewer.dims.set_current_step(0, 42)
    window.drag((42, 70, 50), (42, 80, 50))
    window.click("Accept")
    shoot("corrected")
    window.click("Four views")
    window.panel.tabs.setCurrentIndex(2)
    wait_until(lambda: len(window.panel.inspect.volumes.records) == 4)
    shoot("volumes")
    viewer.close()


with tempfile.TemporaryDirectory() as os.environ["NAPARI_FCM_STATE"]:
    methods_picture()
    tutorial_pictures()
