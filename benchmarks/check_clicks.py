"""The clicks that "Learn from my plots" saves, with true labels standing in for the person.

The first three plots are labelled on the real page, in Chromium. After learning, each of the next
twenty needs a click for each object that has no point in its box, and for each point left over.
Needs the `test` extra, and Chromium on the PATH.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import print_table
from PIL import Image
from playwright.sync_api import sync_playwright
from scipy.optimize import linear_sum_assignment

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from browsing import LAPTOP, Person, Program, chromium_path

LABELLED = 3
CORRECTED = 20


def true_boxes(data: Path, plot: dict) -> np.ndarray:
    """The x, y, width and height of each YOLO box whose middle is in the plot, in pixels."""
    image = data / "images" / plot["image"]
    text = (data / "labels" / image.name).with_suffix(".txt").read_text()
    with Image.open(image) as picture:
        boxes = np.array(text.split(), float).reshape(-1, 5)[:, 1:] * np.tile(picture.size, 2)
    low, high = np.reshape(plot["bounds"], (2, 2))
    return boxes[((boxes[:, :2] > low) & (boxes[:, :2] < high)).all(1)]


def corrections(boxes: np.ndarray, plot: dict) -> tuple[int, int]:
    """How many points to add, and how many to remove. A box keeps one point."""
    points = np.reshape([point[:2] for point in plot["points"]], (-1, 2))
    is_in_box = (np.abs(points[:, None] - boxes[:, :2]) <= boxes[:, 2:] / 2).all(2)
    kept = int(is_in_box[linear_sum_assignment(is_in_box, maximize=True)].sum())
    return len(boxes) - kept, len(points) - kept


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="oil-palms, or a set like it")
    parser.add_argument("--gsd", default="0.12")
    parser.add_argument("--picture", help="Save a screenshot of the first filled plot here.")
    options, check_options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        scenes, review = options.data / "images", Path(folder, "review.gpkg")
        with Program(scenes, "-o", review, "--gsd", options.gsd, *check_options) as program:
            browser = playwright.chromium.launch(executable_path=chromium_path())
            person, first_clicks = Person(browser.new_page(viewport=LAPTOP), program.url), 0
            for number in range(1, LABELLED + 1):
                person.wait_for_plot(number)
                first_clicks += len(person.mark(true_boxes(options.data, person.plot())[:, :2]))
            started = time.perf_counter()
            print(person.run_job("Learn from my plots", timeout=900))
            seconds = time.perf_counter() - started
            if options.picture:
                person.page.screenshot(path=options.picture)

            objects, to_add, to_remove = 0, 0, 0
            for number in range(LABELLED + 1, LABELLED + CORRECTED + 1):
                person.wait_for_plot(number)
                plot = person.plot()
                boxes = true_boxes(options.data, plot)
                missed, extra = corrections(boxes, plot)
                objects, to_add, to_remove = (
                    objects + len(boxes),
                    to_add + missed,
                    to_remove + extra,
                )
                person.press("ArrowRight")
    share = f"{(to_add + to_remove) / objects:.0%}"
    print_table(
        (
            "First clicks",
            "Learning",
            "Clicks without",
            "To add",
            "To remove",
            "Share of the clicks",
        ),
        [(first_clicks, f"{seconds:.0f} s", objects, to_add, to_remove, share)],
    )


if __name__ == "__main__":
    main()
