"""`rscount demo`"""

from typing import Any

import click

import rscount
from rscount.cli import options
from rscount.cli.printing import print_facts, print_json


@click.command()
@click.argument("folder", metavar="[DIR]", default="rscount-demo")
@options.seed("Picks the drawing.")
@options.overwrite
@options.reporting
def demo(as_json: bool, **arguments: Any) -> None:
    """Draw a sample scene in DIR, and count its trees."""
    result = rscount.demo(**arguments)
    if as_json:
        print_json(result.to_dict())
        return
    prediction = result.prediction
    print_facts(
        {
            "Count": f"{prediction.count:,} trees counted, {result.drawn:,} drawn",
            "Area": f"{prediction.area_km2:.3g} km²",
            "Model": prediction.model.name,
            "Scene": result.scene,
            "Points": prediction.output,
            "Report": result.report,
        }
    )
    click.echo(
        "The scene is drawn, not a photograph: it shows that rscount runs, not how accurate it "
        "is.\nOpen the scene and the points in QGIS, then try: "
        "rscount predict your-scene.tif -o points.geojson"
    )
