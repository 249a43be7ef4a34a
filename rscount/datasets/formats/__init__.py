"""The formats that labels come in. To add one, write its module and list it in `FORMATS`."""

from pathlib import Path
from typing import Protocol

from rscount.datasets.folder import Folder
from rscount.datasets.formats import (
    coco,
    csv_labels,
    cvat,
    dota,
    gis_layers,
    label_studio,
    labelme,
    matlab,
    p2pnet,
    reviews,
    voc,
    yolo,
)
from rscount.datasets.types import Reading


class Format(Protocol):
    def detect(self, folder: Folder, /) -> list[list[Path]]:
        """Each set of files in `folder` that could be the labels, from no more than a glance."""

    def read(self, folder: Folder, files: list[Path], /) -> Reading:
        """What one such set says."""


GIS_LAYERS = "GIS layer"
# Where a folder holds the same labels twice, the earlier format is used: it tends to keep more.
FORMATS: dict[str, Format] = {
    "review": reviews,
    "DOTA": dota,
    "MATLAB points": matlab,
    "P2PNet lists": p2pnet,
    "CVAT XML": cvat,
    "LabelMe JSON": labelme,
    "Label Studio JSON": label_studio,
    "COCO": coco,
    "Pascal VOC": voc,
    GIS_LAYERS: gis_layers,
    "CSV": csv_labels,
    "YOLO": yolo,
}
