"""The page of `rscount check` in Chromium: the next plot of a gigapixel scene, and a crowded plot.

Needs the `test` extra, and Chromium on the PATH.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from common import TRANSFORM, arguments, print_table, real_crops, write_mosaic
from playwright.sync_api import sync_playwright

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from browsing import LAPTOP, Person, Program, chromium_path
from drawn import point_layer

SIDE = 32_768
PLOT_SIDE = 1024
PRESSES = 12
FRAMES = 120
POINTS = 500

# From the key to the second frame after the new plot can be edited, by when it is on the screen.
TIME_NEXT_PLOT = """async () => {
  const frame = () => new Promise(requestAnimationFrame);
  const title = () => document.getElementById("title").textContent;
  const [before, started] = [title(), performance.now()];
  document.body.dispatchEvent(new KeyboardEvent("keydown", { key: "Enter", bubbles: true }));
  do await frame(); while (title() === before || document.getElementById("done").disabled);
  await frame();
  return performance.now() - started;
}"""
TIME_ZOOMING = """async (frames) => {
  const frame = () => new Promise(requestAnimationFrame);
  const times = [await frame()];
  for (let step = 0; step < frames; step++) {
    const wheel = { deltaY: step % 40 < 20 ? -20 : 20, clientX: 500, clientY: 350 };
    document.getElementById("plot").dispatchEvent(new WheelEvent("wheel", wheel));
    times.push(await frame());
  }
  return times.slice(1).map((time, index) => time - times[index]);
}"""


def row(name: str, milliseconds: list[float]) -> tuple[str, str, str]:
    return name, f"{np.median(milliseconds):.0f}", f"{np.percentile(milliseconds, 95):.0f}"


def next_plot(person: Person, pause_ms: int) -> list[float]:
    times = []
    for _ in range(PRESSES):
        person.page.wait_for_timeout(pause_ms)
        times.append(person.page.evaluate(TIME_NEXT_PLOT))
    return times


def main() -> None:
    options = arguments(__doc__).parse_args()
    crops = real_crops(options.data)
    scene = write_mosaic(options.work / "gigapixel.tif", crops, SIDE, SIDE, compress="jpeg")
    count = POINTS * (SIDE // PLOT_SIDE) ** 2
    pixels = np.random.default_rng(0).uniform(0, SIDE, (count, 2))
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        points, review = Path(folder, "points.gpkg"), Path(folder, "review.gpkg")
        point_layer(pixels, TRANSFORM, "EPSG:32611").to_file(points)
        size = ("--plots", 30, "--plot-size", f"{PLOT_SIDE}px")
        with Program(scene, points, "-o", review, *size) as program:
            browser = playwright.chromium.launch(executable_path=chromium_path())
            person = Person(browser.new_page(viewport=LAPTOP), program.url)
            rows = [
                row("Next plot, after two seconds on each", next_plot(person, 2000)),
                row("Next plot, with no pause", next_plot(person, 0)),
            ]
            person.page.wait_for_timeout(3000)
            shown = len(person.plot()["points"])
            zooming = person.page.evaluate(TIME_ZOOMING, FRAMES)
            rows.append(row(f"A frame while zooming, with {shown} points", zooming))
            person.press("h")
            hidden = person.page.evaluate(TIME_ZOOMING, FRAMES)
            rows.append(row("The same, with the points hidden", hidden))
    print_table(("Milliseconds", "Median", "95th percentile"), rows)


if __name__ == "__main__":
    main()
