"""One flat map in metres, on which layers of any CRS are compared."""

from collections.abc import Sequence

import numpy as np

from rscount.errors import LabelError
from rscount.imagery.georeference import LON_LAT, is_geographic, reproject
from rscount.imagery.pixels import Floats

_EARTH_DIAMETER = 12_742_000
"""In metres."""


class LocalMap:
    """A stereographic map around some places. It keeps shapes, and y points north among them.

    Coordinates with no CRS stay as they are, and their lengths are in their own units.
    """

    def __init__(self, xy: Floats, crs: str | None) -> None:
        self.crs: str | None = None
        self.unit = "px" if crs is None else "m"
        if crs is not None:
            # Over the antimeridian, the median itself may be far from all the places.
            central = np.abs(xy - np.median(xy, axis=0)).sum(1).argmin()
            longitude, latitude = reproject(xy[[central]], crs, LON_LAT)[0]
            self.crs = f"+proj=stere +lon_0={longitude:.6f} +lat_0={latitude:.6f} +datum=WGS84"
        self._is_plain_image = crs is None and bool((xy * (1, -1) >= 0).all())

    def project(self, xy: Floats, crs: str | None) -> Floats:
        return reproject(xy, crs, self.crs)

    def unproject(self, xy: Floats, crs: str | None) -> Floats:
        return reproject(xy, self.crs, crs)

    def scale(self, xy: Floats) -> Floats:
        """The map's length of a metre at each place. It reaches 1.01 at 1,270 km."""
        if self.crs is None:
            return np.ones(len(xy))
        return np.asarray(1 + np.square(xy / _EARTH_DIAMETER).sum(1))

    def is_by_row(self, y: Floats) -> bool:
        """Whether these y are a plain image's rows, as most tools draw. Ours are minus the row."""
        return self._is_plain_image and len(y) > 0 and bool(np.median(y) > 0)


def guess_crs(xy: Floats, others: Sequence[str | None], source: object) -> tuple[str, str]:
    """The CRS of a layer that states none, and a sentence that says so.

    Args:
        xy: Coordinates of the layer.
        others: The CRSs of the imagery and of the other layer, the likeliest first.
        source: The layer, for messages.
    """
    if (np.abs(xy) <= (360, 90)).all():
        return LON_LAT, f"{source} states no CRS, and is read as longitude and latitude."
    for crs in others:
        if crs is not None and not is_geographic(crs):
            return crs, f"{source} states no CRS, and is read in that of the other inputs."
    raise LabelError(
        f"{source} states no CRS, and is not in longitude and latitude. Assign its CRS in QGIS "
        "and save it as a GeoPackage, or, if it is in the imagery's CRS, pass --scene."
    )
