"""Several scenes as one survey, in which ground is counted once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Literal

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from rscount.counting.decoding import FOUND, Found
from rscount.counting.merging import RADIUS, first_sighting, merge
from rscount.counting.spool import Spool
from rscount.errors import SceneError, SettingError
from rscount.imagery.ground import Ground, common_crs
from rscount.imagery.pixels import Floats
from rscount.imagery.shapes import carry_points, carry_shape, contacts
from rscount.imagery.view import View

Overlap = Literal["merge", "keep"]
_MOSTLY = 0.6


class Mosaic:
    """Where scenes overlap, the one named first counts the ground."""

    def __init__(self, views: Sequence[View], overlap: Overlap | None) -> None:
        if overlap not in (None, "merge", "keep"):
            raise SettingError(f"The overlap must be merge or keep, not {overlap!r}.")
        self.views = views
        self._rasters = [view.scene.georeference for view in views]
        self.crs = common_crs([view.scene for view in views])
        self._earlier: dict[int, list[int]] = defaultdict(list)
        self._has_later: set[int] = set()
        for earlier, later, share in [] if overlap == "keep" else contacts(self._rasters):
            if overlap is None and share > _MOSTLY:
                raise SceneError(
                    f"{views[earlier].scene.name} and {views[later].scene.name} cover mostly the "
                    f"same ground ({share:.0%}). Pass --overlap keep to count each in full, as for "
                    "two dates, or --overlap merge to count that ground once."
                )
            self._earlier[later].append(earlier)
            self._has_later.add(earlier)
        self._rim_points: dict[int, Floats] = {}
        self._surveyed = lru_cache(maxsize=256)(Spool.surveyed)

    def ground(self, spool: Spool) -> Ground:
        surveyed = [self._surveyed(spool, scene) for scene in range(len(self.views))]
        return Ground.of_parts(self.views, surveyed)

    def settle(self, spool: Spool, scene: int) -> tuple[Iterator[Found], float | None]:
        """A scene's final points and square metres. Take the scenes, and their points, in order."""
        view, points = self.views[scene], merge(spool.passes(scene))
        area = spool.square_metres(scene) if self._rasters[scene].pixel_size else None
        if scene not in self._earlier and scene not in self._has_later:
            return points, area
        surveyed = self._surveyed(spool, scene)
        taken = shapely.union_all([self._ground_of(spool, i, scene) for i in self._earlier[scene]])
        twice = surveyed & taken
        if area is not None and twice.area:
            centre = twice.centroid
            area = max(0.0, area - (view.ground_area(twice.area, (centre.x, centre.y)) or 0))
        return self._new_points(scene, points, taken, (surveyed - taken).buffer(-RADIUS)), area

    def _ground_of(self, spool: Spool, other: int, scene: int) -> BaseGeometry:
        theirs = shapely.transform(self._surveyed(spool, other), self.views[other].to_scene)
        ours = carry_shape(theirs, self._rasters[other], self._rasters[scene])
        return shapely.make_valid(shapely.transform(ours, self.views[scene].from_scene))

    def _new_points(
        self, scene: int, points: Iterator[Found], taken: BaseGeometry, interior: BaseGeometry
    ) -> Iterator[Found]:
        view, raster = self.views[scene], self._rasters[scene]
        shapely.prepare([taken, interior])
        held = [np.empty(0, FOUND)]
        for found in points:
            new = found[~shapely.contains_xy(taken, found["xy"])]
            inner = shapely.contains_xy(interior, new["xy"])
            yield new[inner]
            held.append(new[~inner])
        rim = np.concatenate(held)

        # An object on the border between two scenes is found from both sides.
        theirs = [
            view.from_scene(carry_points(self._rim_points[i], self._rasters[i], raster))
            for i in self._earlier[scene]
        ]
        xy = np.vstack([*theirs, rim["xy"]])
        index = np.arange(len(xy))
        is_ours = index >= len(xy) - len(rim)
        rim = rim[(first_sighting(xy, is_ours.astype(np.int64)) == index)[is_ours]]
        self._rim_points[scene] = view.to_scene(rim["xy"])
        yield rim
