"""Retakes viewer.png, of the demo and the example pipeline: `python -m tools.viewer_picture`.

Install the font Inter first (on Debian, fonts-inter), or the page falls back on the system's.
"""

import io
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

import provtrack
from tests.viewer.driving import PROVTRACK, chromium, serving, settle

ROOT = Path(__file__).absolute().parent.parent
HEIGHT_PX, SCALE = 800, 1.25


def record(folder: Path) -> provtrack.Store:
    store = folder / "provruns"
    pipeline = [sys.executable, ROOT / "examples" / "pipeline" / "run_all.py"]
    for command in (pipeline, [*PROVTRACK, "demo", "--bad-labels", "10", "--nan-rank", "1"]):
        environment = os.environ | {"PROVTRACK_STORE": str(store)}
        subprocess.run(command, cwd=folder, env=environment, check=True)
    return provtrack.open_store(store)


def photograph(browser, address: str, scheme: str, width_px: int, part: str) -> Image.Image:
    viewport = {"width": width_px, "height": HEIGHT_PX + 100 * (part != "body")}
    page = browser.new_page(viewport=viewport, color_scheme=scheme, device_scale_factor=SCALE)
    page.goto(address)
    settle(page)
    return Image.open(io.BytesIO(page.locator(part).screenshot()))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        store = record(Path(folder))
        demo, *steps = (run.id for run in store.runs())
        with serving(store.path) as link, chromium() as browser:
            overview = photograph(
                browser, f"{link}#view=overview&run={demo}", "light", 1240, "body"
            )
            state = f"view=lineage&runs={','.join(steps)}"
            lineage = photograph(browser, f"{link}#{state}", "dark", 1150, ".canvas")
    lineage = lineage.crop((8, 8, lineage.width - 8, lineage.height))  # without its border
    whole = Image.new("RGB", (overview.width + lineage.width, overview.height))
    whole.paste(overview)
    whole.paste(lineage, (overview.width, 0))
    whole.save(ROOT / "docs" / "viewer.png", optimize=True)


if __name__ == "__main__":
    main()
