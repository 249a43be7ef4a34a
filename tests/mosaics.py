"""VRTs, written as gdalbuildvrt writes them."""

from html import escape
from pathlib import Path

from drawn import TRANSFORM, UTM, write


def save_vrt(path, sources, width, height):
    """Three-band `sources`, each `width` × `height`, from left to right."""
    sizes = f'xSize="{width}" ySize="{height}"'
    bands = ""
    for band, colour in enumerate(("Red", "Green", "Blue"), 1):
        bands += f'<VRTRasterBand dataType="Byte" band="{band}"><ColorInterp>{colour}</ColorInterp>'
        for index, source in enumerate(map(str, sources)):
            is_relative = not source.startswith("/") and not Path(source).is_absolute()
            bands += f"""<SimpleSource>
              <SourceFilename relativeToVRT="{is_relative:d}">{escape(source)}</SourceFilename>
              <SourceBand>{band}</SourceBand>
              <SourceProperties RasterXSize="{width}" RasterYSize="{height}" DataType="Byte"/>
              <SrcRect xOff="0" yOff="0" {sizes}/><DstRect xOff="{index * width}" yOff="0" {sizes}/>
            </SimpleSource>"""
        bands += "</VRTRasterBand>"
    return write(
        Path(path),
        f"""<VRTDataset rasterXSize="{width * len(sources)}" rasterYSize="{height}">
        <SRS>{UTM}</SRS><GeoTransform>{str(TRANSFORM.to_gdal())[1:-1]}</GeoTransform>
        {bands}</VRTDataset>""",
    )
