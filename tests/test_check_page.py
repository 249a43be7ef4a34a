"""`rscount check` in real Chromium. The command is a process of its own where it must be killed."""

import os
import re
import resource
import signal
from contextlib import contextmanager
from pathlib import Path
from subprocess import PIPE, Popen, run

import numpy as np
import pytest
from browsing import LAPTOP, Person, Program, chromium_path
from drawn import (
    assert_same_points,
    draw,
    needs,
    on_map,
    run_json,
    save,
    save_picture,
    scatter,
    write,
)
from playwright.sync_api import expect, sync_playwright
from reviews import read_layers
from test_qgis import PYTHON as QGIS_PYTHON
from test_qgis import in_qgis

import rscount

WIDTH, HEIGHT = 512, 384
TRUTH = scatter(WIDTH, HEIGHT, seed=5, spacing=32)
PATIENCE_MS = 60_000  # Nothing here is timed, and the other tests share the cores.
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def browser():
    path = needs(chromium_path(), "Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def visit(browser):
    """Opens an address in a new tab. No tab may raise an error, or ask any other address."""
    people = []
    with browser.new_context(viewport=LAPTOP) as context:
        context.set_default_timeout(PATIENCE_MS)

        def visit(url):
            people.append(Person(context.new_page(), url))
            return people[-1]

        yield visit
    assert [problem for person in people for problem in person.problems] == []


@pytest.fixture
def scene():
    return save(Path("scene.tif"), draw(WIDTH, HEIGHT, TRUTH, seed=5), tiled=True)


@pytest.fixture
def person(visit, scene):
    """On the first plot of an empty review."""
    with rscount.check(scene, plots=12, plot_size="64px", browser=False) as served:
        yield visit(served.url)


@pytest.fixture
def quick_recipe(model):
    """A few steps from a model that knows discs, with nothing to download."""
    return write(Path("quick.toml"), f'start = "{model}"\nsteps = 10\n')


def assert_saved(places, path="review.gpkg"):
    """The file has a point at each of these places in the scene, and no other."""
    saved = read_layers(path)[1].get_coordinates().to_numpy()
    assert_same_points(saved, on_map(np.reshape(places, (-1, 2))), within=0.2)


def ticks(path="review.gpkg"):
    plots = read_layers(path)[0]
    return plots["plot"][plots["checked"].astype(bool)].tolist()


@contextmanager
def editing_in_qgis(x, y):
    """QGIS has the points open, with one more there. Gives what saves it."""
    needs(
        Path(QGIS_PYTHON).exists() and not run([QGIS_PYTHON, "-c", "import qgis"]).returncode,
        "QGIS",
    )
    script = Path(__file__).with_name("editing_in_qgis.py")
    home = {"HOME": os.getcwd(), "QT_QPA_PLATFORM": "offscreen", "XDG_RUNTIME_DIR": os.getcwd()}
    command = [QGIS_PYTHON, script, "review.gpkg", str(x), str(y)]
    with Popen(command, stdin=PIPE, stdout=PIPE, text=True, env=os.environ | home) as qgis:

        def save_in_qgis():
            print(file=qgis.stdin, flush=True)
            assert qgis.stdout.readline() == "True\n"

        assert qgis.stdout.readline() == "True\n"
        yield save_in_qgis


def expect_points(person, count):
    expect(person.page.locator("#classes b").first).to_have_text(str(count))


def test_label_learn_count_check_and_read_the_estimate(visit, scene, quick_recipe):
    options = {"plot_size": "128px", "classes": ["red"], "config": quick_recipe}
    with rscount.check(scene, browser=False, **options) as served:
        person = visit(served.url)
        page = person.page
        expect(page.locator("#learn")).to_be_disabled()
        for number in range(1, 6):
            person.wait_for_plot(number)
            person.mark(TRUTH)
        person.wait_for_plot(6)

        page.click("#learn")
        own = person.at(0.5, 0.5)
        person.click(own)  # While it learns, plot 6 becomes the person's.
        expect(page.locator("#outcome")).to_contain_text("from 5 plots", timeout=300_000)
        expect(page.locator("#outcome")).to_contain_text("6 untouched plots")
        assert_same_points(np.array([point[:2] for point in person.plot()["points"]]), [own])
        person.press("ArrowRight")
        expect(page.locator("#status")).to_have_text("The model's points")
        assert ticks() == [1, 2, 3, 4, 5]

        page.click("#count")
        expect(page.locator("#outcome")).to_contain_text("review-2-points.gpkg", timeout=300_000)
        expect(page.locator("#progress-words")).to_contain_text("0 of")
        assert served.review == Path("review-2.gpkg")
        for number in range(1, 11):
            expect(page.locator("#estimate")).to_be_hidden()
            person.wait_for_plot(number)
            person.mark(TRUTH)
        expect(page.locator("#estimate-words")).to_contain_text("From 10 plots")
        shown = re.findall(r"\d+", page.locator("#estimate").inner_text())
        files = page.locator("#files li :first-child").all_inner_texts()

    estimate = run_json("estimate", "review-2.gpkg")
    assert list(map(int, shown[:3])) == [estimate[key] for key in ("estimate", "low", "high")]
    assert estimate["estimate"] == pytest.approx(len(TRUTH), rel=0.2)
    assert sorted(files) == sorted(path.name for path in Path().glob("*review*"))
    with rscount.check(scene, browser=False) as served:
        assert served.review == Path("review-2.gpkg")

    plots, points = read_layers("review-2.gpkg")
    layers = in_qgis("layers", *(f"review-2.gpkg|layername={name}" for name in ("plots", "points")))
    assert [len(layer["colours"]) for layer in layers] == [len(plots), len(points)]
    assert len(set(layers[0]["colours"][:10]) & set(layers[0]["colours"][10:])) == 0


def test_clicks_drags_keys_undo_and_a_reload(person):
    page = person.page
    first, second, moved = person.at(0.2, 0.2), person.at(0.7, 0.3), person.at(0.6, 0.8)
    person.click(first, second, person.at(-0.1, 0.5))
    expect(page.locator("#notice")).to_contain_text("inside the frame")
    person.drag(second, moved)
    person.click(first)
    person.press("h")
    person.click(first)  # This only shows the points again.
    person.wait_until_saved()
    assert_saved([moved])

    person.press("Enter")
    person.wait_for_plot(2)
    person.wait_until_saved()
    assert ticks() == [1]
    person.press("z")
    person.wait_for_plot(1)
    person.press("z", "Control+z", "y")
    person.wait_until_saved()
    assert ticks() == []
    assert_saved([first, moved])

    # The ground under the mouse stays there in a zoom, and follows it in a pan.
    (x, y), place = person.on_screen(second), second
    page.mouse.move(x, y)
    page.mouse.wheel(0, -120)
    page.mouse.down()
    page.mouse.move(x - 40, y + 30, steps=2)
    page.mouse.up()
    page.mouse.click(x - 40, y + 30)
    page.on("dialog", lambda dialog: dialog.accept())
    page.reload()
    person.wait_for_plot(1)
    expect_points(person, 3)
    assert_saved([first, moved, place])


def test_closing_the_tab_straight_after_clicks_loses_none(person, visit):
    places = [person.at(share, share) for share in (0.2, 0.4, 0.6, 0.8)]
    person.click(*places)
    person.page.goto("about:blank")
    person.page.close()
    expect_points(visit(person.url), 4)
    assert_saved(places)


def test_a_kill_loses_nothing_and_the_command_goes_on(visit, scene):
    with Program(scene, "--plot-size", "64px") as program:
        person = visit(program.url)
        marked = person.mark(TRUTH)
        person.wait_for_plot(2)
        place = person.at(0.5, 0.5)
        person.click(place)
        person.wait_until_saved()
        late = person.on_screen(person.at(0.2, 0.2))
        program.process.send_signal(signal.SIGSTOP)
        person.page.mouse.click(*late)
        program.kill()
        expect(person.page.locator("#alarm")).to_contain_text("rscount has stopped")
        expect(person.page.locator("#alarm")).to_contain_text("Your last edit is not saved")
    assert_saved([*marked, place])

    with Program(scene) as program:
        person = visit(program.url)
        person.wait_for_plot(2)
        expect_points(person, 1)
        program.process.send_signal(signal.SIGINT)
        assert program.process.wait(30) in (0, 130)


def test_two_tabs_keep_each_others_edits(person, visit):
    other = visit(person.url)
    places = person.at(0.2, 0.2), person.at(0.8, 0.8), person.at(0.2, 0.8)
    person.click(places[0])
    other.click(places[1])
    for each in (person, other):
        expect_points(each, 2)
    assert_saved(places[:2])

    # A tick vouches for the points that were on the screen, and for no others.
    held = []
    other.page.route("**/state*", lambda route: held.append(route))
    while not held:
        other.page.wait_for_timeout(50)
    person.click(places[2])
    person.wait_until_saved()
    other.press("Enter")
    expect(other.page.locator("#notice")).to_contain_text("not marked checked")
    other.page.unroute("**/state*")
    other.wait_for_plot(1)
    expect_points(other, 3)
    assert ticks() == []


def test_edits_of_qgis_and_of_the_page_and_more_plots_are_all_kept(person):
    ours, theirs = person.at(0.2, 0.2), person.at(0.7, 0.7)
    with editing_in_qgis(*on_map(theirs[None])[0]) as save_in_qgis:
        person.click(ours)
        person.wait_until_saved()
        save_in_qgis()
        expect_points(person, 2)

        person.page.click("#draw")
        meanwhile, moved = person.at(0.2, 0.8), person.at(0.8, 0.4)
        person.click(meanwhile)
        person.drag(theirs, moved)
        expect(person.page.locator("#outcome")).to_have_text("Drew 6 more plots.")
        expect(person.page.locator("#map-plots circle")).to_have_count(18)
    assert_saved([ours, moved, meanwhile])


def test_a_full_disk_is_said_and_the_edit_is_saved_once_there_is_room(visit, scene):
    with Program(scene, "--plot-size", "64px") as program:
        person = visit(program.url)
        before, during = person.at(0.2, 0.2), person.at(0.7, 0.7)
        person.click(before)
        person.wait_until_saved()
        room = resource.prlimit(program.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(program.process.pid, resource.RLIMIT_FSIZE, (1024, room[1]))
        person.click(during)
        expect(person.page.locator("#alarm")).to_contain_text("free disk space")
        expect(person.page.locator("#saved")).to_have_text("Not saved")
        assert_saved([before])

        person.page.on("dialog", lambda dialog: dialog.accept())
        person.page.reload()
        expect(person.page.locator("#alarm")).to_contain_text("Your last edit is not saved")
        resource.prlimit(program.process.pid, resource.RLIMIT_FSIZE, room)
        expect_points(person, 2)
        assert_saved([before, during])


def test_learning_is_cancelled_and_says_how_to_get_the_extra(person, monkeypatch):
    page = person.page
    person.mark(TRUTH)
    page.click("#learn")
    page.click("#cancel")
    expect(page.locator("#outcome")).to_have_text("Cancelled.")
    assert sorted(path.name for path in Path().iterdir()) == ["review.gpkg", "scene.tif"]

    monkeypatch.setattr("rscount.support.extras.find_spec", lambda _: None)
    expect(page.locator("#learn-words")).to_contain_text(re.compile(r"pip install .*\[train\]"))
    expect(page.locator("#learn")).to_be_disabled()


def test_a_folder_of_plain_images_with_classes_and_names_that_stay_text(visit):
    names = ["<img src=x onerror=alert(1)>", 'it\'s "b" & é']
    Path("photos").mkdir()
    for number in range(3):
        save_picture(Path(f"photos/<i>{number}.png"), draw(96, 96, scatter(96, 96), number))
    with rscount.check("photos", browser=False) as served:
        person = visit(served.url)
        page, image = person.page, person.plot()["image"]
        person.click((20, 20))
        for name in names:
            page.fill("#new-class", name)
            page.press("#new-class", "Enter")
            expect(page.locator("[aria-pressed=true] span")).to_have_text(name)
        person.click((50, 20), (80, 20))
        page.mouse.move(*person.on_screen(np.array([50, 20])))
        person.press("1")
        person.click((20, 70))
        person.wait_until_saved()
        expect(page.locator("#image")).to_have_text(image)
        assert page.locator("img, #image i").count() == 0

    plots, points = read_layers()
    assert points["class"].tolist() == [names[0], names[0], names[1], names[0]]
    left, _, _, top = plots.geometry[0].bounds
    in_image = (points.get_coordinates().to_numpy() - (left, top)) * (1, -1)
    assert_same_points(in_image, np.array([(20, 20), (50, 20), (80, 20), (20, 70)]), within=0.3)
    assert plots["scene"][0] == image
