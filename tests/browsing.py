"""Running `rscount check`, and using its page as a person does."""

import os
import shutil
import subprocess
import sys

import numpy as np

LAPTOP = {"width": 1366, "height": 700}
# How canvas.js fits a plot.
_MARGIN = 42
_SMALL_PLOT = 320
_CONTEXT = 1.6
_MOST_ZOOM = 5


def chromium_path():
    return shutil.which("chromium") or shutil.which("chromium-browser")


class Program:
    """The real command, in a process of its own."""

    def __init__(self, *arguments):
        command = [sys.executable, "-m", "rscount", "check", *map(str, arguments), "--no-browser"]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ)
        lines = (line for line in self.process.stdout if line.startswith("Page:"))
        self.url = next(lines).split()[1]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self.process.stdout.close()

    def kill(self):
        self.process.kill()
        self.process.wait()


class Person:
    """Places are in the pixels of the scene or image that the plot is on."""

    def __init__(self, page, url):
        self.page, self.url, self.problems = page, url, []
        page.on("pageerror", lambda error: self.problems.append(error))
        page.on("request", lambda asked: asked.url.startswith(url) or self.problems.append(asked))
        page.goto(url)
        self.wait_for_plot()

    def wait_for_plot(self, number=None):
        title = f"Plot {number} of" if number else "Plot"
        self.page.locator("#title", has_text=title).wait_for()
        self.page.locator("#done:enabled").wait_for()

    def wait_until_saved(self):
        self.page.locator("#saved").get_by_text("Saved", exact=True).wait_for()

    def plot(self):
        """What the program says of the plot that is shown."""
        review, number = self.page.evaluate("location.hash")[1:].split("/")
        return self.page.request.get(f"{self.url}rounds/{review}/plots/{number}").json()

    def on_screen(self, pixels, plot=None):
        low, high = np.reshape((plot or self.plot())["bounds"], (2, 2))
        box = self.page.locator("#plot").bounding_box()
        size = np.array([box["width"], box["height"]])
        shown = np.maximum(high - low, np.minimum(_CONTEXT * (high - low), _SMALL_PLOT))
        zoom = min(*((size - 2 * _MARGIN) / shown), _MOST_ZOOM)
        return ((pixels - (low + high) / 2) * zoom + size / 2 + (box["x"], box["y"])).tolist()

    def at(self, across, down):
        """The place that is those shares of the way over the plot."""
        low, high = np.reshape(self.plot()["bounds"], (2, 2))
        return low + (high - low) * (across, down)

    def click(self, *places):
        for x, y in self.on_screen(np.reshape(places, (-1, 2))):
            self.page.mouse.click(x, y)

    def drag(self, start, end):
        start, end = self.on_screen(np.array([start, end]))
        self.page.mouse.move(*start)
        self.page.mouse.down()
        self.page.mouse.move(*end, steps=3)
        self.page.mouse.up()

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def mark(self, truth):
        """Start the plot afresh, click each of the true places that is in it, and press Enter."""
        low, high = np.reshape(self.plot()["bounds"], (2, 2))
        inside = truth[((truth > low) & (truth < high)).all(1)]
        self.press("x")
        self.click(*inside)
        self.press("Enter")
        self.wait_until_saved()
        return inside

    def run_job(self, button, timeout=240):
        """Gives what the page says at the end."""
        self.page.get_by_role("button", name=button).click()
        self.page.locator("#job").wait_for()
        self.page.locator("#outcome").wait_for(timeout=1000 * timeout)
        return self.page.locator("#outcome").inner_text()
