"""Doing to a review file what a person does in QGIS."""

import geopandas
import pandas as pd
import pyogrio


def check_plots(path, truth, numbers=None):
    """Replace the points of those plots, or of all, with the true ones, and tick them."""
    plots, points = (geopandas.read_file(path, layer=name) for name in ("plots", "points"))
    chosen = plots["plot"].isin(plots["plot"] if numbers is None else numbers)
    ground = plots[chosen].union_all()
    plots.loc[chosen, "checked"] = True
    points = pd.concat([points[~points.intersects(ground)], truth[truth.intersects(ground)]])
    pyogrio.write_dataframe(plots, path, layer="plots")
    pyogrio.write_dataframe(points, path, layer="points", geometry_type="Point")
