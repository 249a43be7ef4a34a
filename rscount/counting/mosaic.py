"""Several scenes as one survey, in which ground is counted once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from rscount import limits
from rscount.counting.decoding import DETECTION, Detections
from rscount.counting.merging import first_sighting, merge
from rscount.counting.spool import Spool
from rscount.imagery.ground import Ground, check_overlap_setting, common_crs
from rscount.imagery.ground import Overlap as Overlap
from rscount.imagery.pixels import Floats, Mask, Rect
from rscount.imagery.scene_ground import SceneGround, carry, extent_in
from rscount.imagery.shapes import contacts
from rscount.imagery.view import View
from rscount.vector.aoi import Area


class Mosaic:
    """Where scenes overlap, the one named first counts the ground."""

    def __init__(self, views: Sequence[View], overlap: Overlap | None) -> None:
        self.views, self._overlap = views, overlap
        self.crs = common_crs([view.scene for view in views])
        touching = [] if overlap == "keep" else contacts([v.scene.georeference for v in views])
        check_overlap_setting(overlap, [view.scene for view in views], touching)
        self._earlier: dict[int, list[int]] = defaultdict(list)
        self._touching = {scene for contact in touching for scene in contact[:2]}
        self._overlapping: dict[int, list[int]] = defaultdict(list)
        for contact in touching:
            self._earlier[contact.later].append(contact.earlier)
            # Beside a mosaic with gaps, a border may run anywhere within the frames.
            has_gaps = any(views[scene].scene.georeference.has_gaps for scene in contact[:2])
            if contact.shares_ground or has_gaps:
                self._overlapping[contact.later].append(contact.earlier)
                self._overlapping[contact.earlier].append(contact.later)
        self._border_points: dict[int, Floats] = {}

    def ground(self, spool: Spool, area: Area | None) -> Ground:
        parts = []
        for scene, view in enumerate(self.views):
            region = area.in_pixels(view.scene.georeference) if area else None
            parts.append(SceneGround(view, spool.surveyed(scene), view.shape_from_scene(region)))
        return Ground(parts, self._overlap)

    def settle(self, spool: Spool, scene: int) -> tuple[Iterator[Detections], float | None]:
        """A scene's final points and square metres. Take the scenes, and their points, in order."""
        points = merge(spool.passes(scene))
        has_size = self.views[scene].scene.georeference.pixel_size is not None
        area = spool.square_metres(scene) if has_size else None
        if scene not in self._touching:
            return points, area
        earlier = self._earlier_ground(spool, scene)
        if has_size and earlier:
            area = self.own_ground(spool, scene).square_metres()
        return self._new_points(scene, points, earlier), area

    def own_ground(self, spool: Spool, scene: int) -> SceneGround:
        """What was surveyed in a scene, and in no earlier one."""
        return self._surveyed(spool, scene).without(self._earlier_ground(spool, scene))

    def _earlier_ground(self, spool: Spool, scene: int) -> list[SceneGround]:
        return [self._surveyed(spool, i) for i in self._overlapping[scene] if i < scene]

    def _surveyed(self, spool: Spool, scene: int) -> SceneGround:
        return SceneGround(self.views[scene], spool.surveyed(scene))

    def _new_points(
        self, scene: int, points: Iterator[Detections], earlier: Sequence[SceneGround]
    ) -> Iterator[Detections]:
        view = self.views[scene]
        held = [np.empty(0, DETECTION)]
        overlaps = [extent_in(self.views[i], view) for i in self._overlapping[scene]]
        for found in points:
            reach = _longest_reach(found)
            is_shared = ~_within(found["xy"], view.extent, -reach)
            for bounds in overlaps:
                is_shared |= _within(found["xy"], bounds, reach)
            yield found[~is_shared]
            shared = found[is_shared]
            for other in earlier:
                shared = shared[~other.holds(carry(shared["xy"], view, other.view))]
            held.append(shared)
        ours = np.concatenate(held)

        # An object on the border between two scenes is found from both sides.
        seen = [carry(self._border_points[i], self.views[i], view) for i in self._earlier[scene]]
        theirs = np.vstack([np.empty((0, 2)), *seen])
        xy = np.vstack([theirs[_may_be_near(theirs, ours["xy"], _longest_reach(ours))], ours["xy"]])
        index = np.arange(len(xy))
        is_ours = index >= len(xy) - len(ours)
        reaches = np.zeros(len(xy))
        reaches[is_ours] = ours["reach"]
        ours = ours[(first_sighting(xy, is_ours.astype(np.int64), reaches) == index)[is_ours]]
        self._border_points[scene] = ours["xy"]
        yield ours


def _longest_reach(found: Detections) -> float:
    return float(found["reach"].max(initial=1))


def _within(xy: Floats, bounds: Rect | Floats, margin: float) -> Mask:
    low, high = np.subtract(bounds[:2], margin), np.add(bounds[2:], margin)
    return np.asarray(((xy >= low) & (xy <= high)).all(1))


def _may_be_near(xy: Floats, others: Floats, reach: float) -> Mask:
    """A quick sieve that passes every point within `reach` of one of `others`."""

    def cells(points: Floats) -> Floats:
        col, row = (points // (2 * reach)).T
        return np.asarray(col * limits.SCENE_SIDE + row)

    corners = reach * np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]])
    return np.isin(cells(xy), cells((others[:, None] + corners).reshape(-1, 2)))
