"""The files that a count is turned into. Each writer's libraries load only if it is asked for."""

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from rscount.api.prediction import Prediction
from rscount.counting.results import files_of
from rscount.errors import OutputError, SettingError
from rscount.imagery.files import PathLike
from rscount.imagery.ground import Ground, Overlap
from rscount.imagery.scene_ground import SceneGround
from rscount.imagery.view import View
from rscount.publishing.density import check_density_name, write_density, write_density_style
from rscount.publishing.sidecars import write_record_beside, write_style_beside
from rscount.publishing.workspace import claim, unfinished_folder, write_whole
from rscount.vector.aoi import Area
from rscount.vector.point_table import PointTable
from rscount.vector.point_writing import check_format, write_points
from rscount.vector.styles import points_style
from rscount.vector.survey_record import CountedScene, SurveyRecord
from rscount.vector.text_formats import as_text, geojson

_WRITTEN = "written.txt"
"""In the points' workspace: the other outputs that a run has already written, one a line."""
_QUICK = 1
"""Compressing imagery harder takes several times as long, and saves little."""


class Outputs:
    """Everything that can be refused is refused before the count starts."""

    def __init__(
        self,
        points: PathLike | None,
        zones: PathLike | None,
        zones_out: PathLike | None,
        density: PathLike | None,
        report: PathLike | None,
        picture: PathLike | None,
        *,
        overwrite: bool,
        resume: bool = False,
    ) -> None:
        if zones_out is not None and zones is None:
            raise SettingError("--zones-out needs a polygon layer to count in: add --zones.")
        self._to_stdout = points == "-"
        named = (None if self._to_stdout else points, zones_out, density, report, picture)
        paths = [None if name is None else Path(name) for name in named]
        checks = (
            check_format,
            check_format,
            check_density_name,
            check_page_name,
            check_picture_name,
        )
        for path, check in zip(paths, checks, strict=True):
            if path is not None:
                check(path)
        self.points, self._zones_out, self._density, self._report, self._picture = paths
        written = _written_before(self.points) if resume and self.points else []
        self._replaceable = [
            path for path in paths if path and (overwrite or _stamp(path) in written)
        ]
        self._workspaces = claim(paths, overwrite=overwrite, replaceable=self._replaceable)
        self._area: Area | None = None
        self._overlap: Overlap | None = None
        self.workspace = self._workspaces[0]
        self._zones = None
        if zones is not None:
            from rscount.survey.zones import Zones

            self._zones = Zones(zones)

    @property
    def need_ground(self) -> bool:
        return self._zones is not None or self._density is not None

    def check(
        self,
        views: Sequence[View],
        inputs: Iterable[PathLike | None],
        area: Area | None,
        overlap: Overlap | None,
    ) -> None:
        self._area, self._overlap = area, overlap
        files = [*inputs, self._zones.file if self._zones else None]
        for workspace in self._workspaces:
            workspace.check(files)
        if self.need_ground:
            uncounted = Ground([SceneGround(view, []) for view in views], overlap)
            if self._density is not None:
                uncounted.check_one_map("--density")
            if self._zones is not None:
                self._zones.check_overlap(uncounted)

    def write(self, result: Prediction, views: Sequence[View], ground: Ground | None) -> Prediction:
        """The points come last, so that a failure before them can be resumed."""
        table = result.table
        table.record = record = self._record(table, views)
        if self._zones is not None:
            result = replace(result, zones=self._zones.count(table, ground))
        if self._zones_out is not None and result.zones is not None:
            from rscount.publishing.zones import publish_zones

            overwrite = self._zones_out in self._replaceable
            publish_zones(result.zones, self._zones_out, overwrite=overwrite)
            self._note_written(self._zones_out)
        if self._density is not None and ground is not None:
            scale = float(views[0].scale.mean())
            self._write(self._density, lambda to: write_density(to, table, ground, scale))
            write_density_style(self._density)
        if self._report is not None:
            from rscount.reports.counting import write_counting_report

            self._write(self._report, lambda to: write_counting_report(to, result, views))
        if self._picture is not None:
            self._write(self._picture, lambda to: result.picture().save(to, compress_level=_QUICK))
        if (points := self.points) is not None:
            self.workspace.publish(lambda staged: write_points(table, staged, points))
            write_record_beside(points, record)
            spell = as_text if points.suffix.lower() == ".csv" else str
            write_style_beside(points, points_style([spell(name) for name in table.classes]))
        return result

    def _record(self, table: PointTable, views: Sequence[View]) -> SurveyRecord:
        scenes = {}
        for name, (file, view) in zip(table.scenes, files_of(views), strict=True):
            bounds = file.georeference.bounds(table.crs)
            scenes[name] = CountedScene(float(view.scale.mean()), bounds)
        aoi, aoi_crs = (self._area.shape.wkt, self._area.crs) if self._area else (None, None)
        return SurveyRecord(scenes, table.crs, aoi, aoi_crs, self._overlap, views[0].model_gsd)

    def _write(self, output: Path, write: Callable[[Path], object]) -> None:
        write_whole(output, write, overwrite=output in self._replaceable)
        self._note_written(output)

    def _note_written(self, output: Path) -> None:
        """So that `--resume` may replace it, as long as nobody has changed it."""
        if self.points is not None:
            with (self.workspace.folder / _WRITTEN).open("a", encoding="ascii") as written:
                print(_stamp(output), file=written)

    def stream(self, result: Prediction) -> None:
        if self._to_stdout:
            sys.stdout.writelines(piece.decode() for piece in geojson(result.table))
            sys.stdout.flush()  # A failure must come before the summary does.


def _stamp(output: Path) -> str | None:
    """A line that names a file as it is now; None if there is none."""
    if not output.is_file():
        return None
    status = output.stat()
    return ascii((str(output.resolve()), status.st_size, status.st_mtime_ns))


def _written_before(points: Path) -> list[str]:
    written = unfinished_folder(points) / _WRITTEN
    return written.read_text("ascii").splitlines() if written.is_file() else []


def check_picture_name(path: Path) -> None:
    if path.suffix.lower() != ".png":
        raise OutputError(f"A picture is a PNG. End {path} in .png.")


def check_page_name(path: Path) -> None:
    if path.suffix.lower() not in (".html", ".htm"):
        raise OutputError(f"A report is an HTML page. End {path} in .html.")
