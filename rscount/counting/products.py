"""The files that a count is turned into. Each writer's libraries load only if it is asked for."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import shapely

from rscount.counting.results import Prediction
from rscount.errors import SettingError
from rscount.imagery.files import PathLike
from rscount.imagery.ground import Ground
from rscount.imagery.view import View
from rscount.outputs.density import check_density_name, write_density
from rscount.outputs.formats import check_format, check_page_name, write_points
from rscount.outputs.styles import points_style
from rscount.outputs.styling import place_style_beside
from rscount.outputs.text import as_text, geojson
from rscount.outputs.workspace import claim, write_whole


class Products:
    """Everything that can be refused is refused before the count starts."""

    def __init__(
        self,
        points: PathLike | None,
        zones: PathLike | None,
        zones_out: PathLike | None,
        density: PathLike | None,
        report: PathLike | None,
        *,
        overwrite: bool,
    ) -> None:
        if zones_out is not None and zones is None:
            raise SettingError("--zones-out needs a polygon layer to count in: add --zones.")
        self._to_stdout, self._overwrite = points == "-", overwrite
        named = (None if self._to_stdout else points, zones_out, density, report)
        paths = [None if name is None else Path(name) for name in named]
        checks = (check_format, check_format, check_density_name, check_page_name)
        for path, check in zip(paths, checks, strict=True):
            if path is not None:
                check(path)
        self.points, self._zones_out, self._density, self._report = paths
        self._workspaces = claim(paths, overwrite=overwrite)
        self.workspace = self._workspaces[0]
        self._zones = None
        if zones is not None:
            from rscount.survey.zones import Zones

            self._zones = Zones(zones)

    @property
    def need_ground(self) -> bool:
        return self._zones is not None or self._density is not None

    def check(self, views: Sequence[View], inputs: Iterable[PathLike | None]) -> None:
        files = [*inputs, self._zones.file if self._zones else None]
        for workspace in self._workspaces:
            workspace.check(files)
        if self._zones is not None:
            frames = [shapely.box(*view.extent) for view in views]
            self._zones.check_overlap(Ground.of_parts(views, frames))

    def write(self, result: Prediction, views: Sequence[View], ground: Ground | None) -> Prediction:
        """The points come last, so that a failure before them can be resumed."""
        table, overwrite = result.table, self._overwrite
        if self._zones is not None:
            result = replace(result, zones=self._zones.count(table, ground))
        if self._zones_out is not None and result.zones is not None:
            from rscount.outputs.zones import publish_zones

            publish_zones(result.zones, self._zones_out, overwrite=overwrite)
        if self._density is not None and ground is not None:
            how = table, ground, float(views[0].scale.mean())
            write_whole(self._density, lambda to: write_density(to, *how), overwrite=overwrite)
        if self._report is not None:
            from rscount.pages.counting import write_counting_report as write

            write_whole(self._report, lambda to: write(to, result, views), overwrite=overwrite)
        if (points := self.points) is not None:
            self.workspace.publish(lambda staged: write_points(table, staged, points))
            spell = as_text if points.suffix.lower() == ".csv" else str
            place_style_beside(points, points_style([spell(name) for name in table.classes]))
        return result

    def stream(self, result: Prediction) -> None:
        if self._to_stdout:
            sys.stdout.writelines(piece.decode() for piece in geojson(result.table))
