"""`rscount.check`: open a review in the browser, drawing it first if there is none."""

import os
import threading
import webbrowser
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from rscount.api.review import review
from rscount.api.sources import as_files
from rscount.checking.server import listen
from rscount.checking.session import Session
from rscount.checking.settings import Settings
from rscount.errors import SettingError
from rscount.imagery.files import PathLike, gdal_settings
from rscount.imagery.gathering import open_scenes
from rscount.support.result import Result
from rscount.survey.review_file.design import read_design
from rscount.survey.surveyed import points_on_ground, surveyed_ground
from rscount.training.recipe import make_recipe
from rscount.vector.aoi import Aoi
from rscount.vector.point_reading import read_points

_LEARNING_TIME = "55s"
"""With starting, reading, export and filling the plots, the wait is then under 90 seconds."""


class CheckPage(Result):
    """A page that is being served, until `close` or the end of a `with` block."""

    def __init__(self, session: Session, copies: ExitStack) -> None:
        self._session, self._copies = session, copies
        self._server, self.url = listen(session)
        self._thread = threading.Thread(target=self._server.serve_forever, args=[0.1], daemon=True)
        self._thread.start()

    @property
    def review(self) -> Path:
        """The latest review. Counting the scene starts another."""
        return self._session.rounds[-1].path

    def wait(self) -> None:
        """Serve until Ctrl-C."""
        while self._thread.is_alive():
            self._thread.join(0.5)  # On Windows, Ctrl-C does not break into an endless wait.

    def close(self) -> None:
        self._server.shutdown()
        with self._session.lock:  # An edit may be on its way to the disk.
            if self._session.job:
                self._session.job.cancel()
        self._copies.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def to_dict(self) -> dict[str, Any]:
        return {"url": self.url, "review": str(self.review)}


def check(
    scenes: PathLike | Iterable[PathLike],
    points: PathLike | None = None,
    output: PathLike = "review.gpkg",
    *,
    classes: Sequence[str] = (),
    plots: int | None = None,
    plot_size: str | None = None,
    seed: int = 0,
    aoi: Aoi | None = None,
    gsd: float | None = None,
    time: str | None = None,
    config: PathLike | None = None,
    browser: bool = True,
) -> CheckPage:
    """Serve a page on which to check a review's plots, learn from them and count the scene.

    It returns at once. Call `wait` on the result to keep a script running.

    Args:
        scenes: The rasters, folders or URLs.
        points: The file of a count to check. Without it the plots are empty, to be labelled.
        output: The review. It is drawn if it does not exist, and otherwise goes on.
        classes: The names of classes to mark, besides those of `points`.
        plots: How many to draw for a new review.
        plot_size: A plot's side in a new review, such as "80m" or "200px".
        seed: Picks the plots of a new review.
        aoi: The part to check and to count: a polygon layer's file, or a box.
        gsd: The pixel size in metres of imagery with no georeference.
        time: How long learning trains for, such as "3m". By default 55 seconds.
        config: A training recipe in TOML, which then sets the length unless `time` does.
        browser: Open the page in the default browser.
    """
    path = Path(output)
    given: list[PathLike] = [scenes] if isinstance(scenes, str | os.PathLike) else list(scenes)
    copies = ExitStack()  # Learning and counting run in other processes, which need files.
    given, points, aoi = as_files([given, points, aoi], copies)
    settings = Settings(
        scenes=[os.fspath(scene) for scene in given],
        aoi=_as_plain(aoi),
        gsd=gsd,
        time=time or (None if config else _LEARNING_TIME),
        config=None if config is None else os.fspath(config),
    )
    make_recipe(settings.config, time=settings.time)  # Refuse a bad one before any clicking.
    if not path.exists():
        review(
            settings.scenes,
            points,
            path,
            plots=plots,
            plot_size=plot_size,
            seed=seed,
            aoi=aoi,
            gsd=gsd,
        )
    elif points is not None:
        _check_same_count(path, points, settings)
    with gdal_settings():
        opened = open_scenes(settings.scenes, gsd)
    session = Session(settings, opened, path, None if points is None else os.fspath(points))
    for name in [classes] if isinstance(classes, str) else classes:
        session.name_class(len(session.rounds), name)
    page = CheckPage(session, copies)
    if browser:  # Starting some browsers does not return until they are closed.
        threading.Thread(target=webbrowser.open, args=[page.url], daemon=True).start()
    return page


def _as_plain(aoi: Aoi | None) -> str | list[float] | None:
    if aoi is None:
        return None
    return os.fspath(aoi) if isinstance(aoi, str | os.PathLike) else list(map(float, aoi))


def _check_same_count(path: Path, points: PathLike, settings: Settings) -> None:
    """A newer count must not be taken for checked by the plots that its model learnt from."""
    reviewed, table = sum(read_design(path).predicted), read_points(points)
    if table.count > reviewed > 0:  # The review left out any that are off the ground.
        ground, _ = surveyed_ground(settings.scenes, settings.aoi, settings.gsd, table.record)
        table = points_on_ground(table, ground, points)
    if table.count != reviewed:
        raise SettingError(
            f"{path} is not a review of {points}. Name a new review with -o, or leave out the "
            "points to go on with this one."
        )
