"""One declaration of the points' fields serves every writer."""

from pathlib import Path

import geopandas
import numpy as np
import pandas as pd
import pytest
from drawn import UTM, on_map

from rscount.vector import point_table
from rscount.vector.point_writing import ENDINGS, write_points


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_field_reaches_every_output_with_its_nulls(ending):
    table, pixels = point_table.PointTable(["ship"], ["a.tif"], UTM), np.array([[1.0, 2], [3, 4]])
    table.append(0, on_map(pixels), pixels, 0.5, 0, size=[12.34, np.nan])
    table.append(0, on_map(pixels + 9), pixels + 9, 0.25, 0)
    path = Path(f"p{ending}")
    write_points(table, path, path)

    read = pd.read_csv(path) if ending == ".csv" else geopandas.read_file(path, layer=0)
    for frame in read.sort_values("col"), table.to_frame():
        assert frame["size"].fillna(-1).tolist() == [12.3, -1, -1, -1]
        assert frame["score"].tolist() == [0.5, 0.5, 0.25, 0.25]
        assert frame["row"].tolist() == [2, 4, 11, 13]
