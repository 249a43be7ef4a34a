"""Run by QGIS's own Python for test_qgis.py: TASK ARGUMENTS_AS_JSON. Prints JSON."""

import importlib
import json
import sys
import threading
from pathlib import Path

from qgis.core import (
    QgsApplication,
    QgsExpressionContextUtils,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingFeedback,
    QgsProject,
    QgsRenderContext,
    QgsVectorLayer,
)

application = QgsApplication([], False)
application.initQgis()


def describe(source):
    """What QGIS makes of a layer, and the colour that it draws each feature in."""
    provider = "ogr"
    if source.endswith(".csv"):  # As Layer > Add Delimited Text Layer opens it.
        where = "?type=csv&xField=longitude&yField=latitude&crs=EPSG:4326"
        source, provider = Path(source).resolve().as_uri() + where, "delimitedtext"
    layer = QgsVectorLayer(source, "layer", provider)
    renderer, context, colours = layer.renderer().clone(), QgsRenderContext(), []
    context.expressionContext().appendScope(QgsExpressionContextUtils.layerScope(layer))
    renderer.startRender(context, layer.fields())
    for feature in layer.getFeatures():
        context.expressionContext().setFeature(feature)
        symbol = renderer.symbolForFeature(feature, context)
        is_outline = "plots" in source
        colour = symbol and (symbol.symbolLayer(0).strokeColor() if is_outline else symbol.color())
        colours.append(colour and colour.name())
    renderer.stopRender(context)
    fields = layer.fields()
    return {
        "crs": layer.crs().authid(),
        "renderer": renderer.type(),
        "colours": colours,
        "widgets": {f.name(): layer.editorWidgetSetup(i).type() for i, f in enumerate(fields)},
        "defaults": {f.name(): str(layer.defaultValue(i)) for i, f in enumerate(fields)},
    }


def layers(*sources):
    return [describe(source) for source in sources]


class Feedback(QgsProcessingFeedback):
    def __init__(self, cancel_on):
        super().__init__()
        self.cancel_on, self.shares, self.errors = cancel_on, [], []
        self.progressChanged.connect(self.shares.append, 1)

    def reportError(self, text, *_):
        self.errors.append(text)

    def pushInfo(self, text):
        if self.cancel_on and self.cancel_on in text:
            threading.Timer(2, self.cancel).start()


def tick(review, _):
    layer = QgsVectorLayer(review + "|layername=plots", "plots")
    layer.startEditing()
    for feature in layer.getFeatures():
        layer.changeAttributeValue(feature.id(), layer.fields().indexOf("checked"), True)
    return layer.commitChanges()


def algorithms(plugins, *steps):
    sys.path += [plugins, QgsApplication.pkgDataPath() + "/python/plugins"]
    import processing
    from processing.core.ProcessingConfig import ProcessingConfig

    plugin = importlib.import_module("rscount_processing").classFactory(None)
    plugin.initGui()
    results = []
    for name, parameters in steps:
        if name == "tick":
            results.append(tick(*parameters))
        elif name == "setting":
            ProcessingConfig.settings["RSCOUNT_PROGRAM"].value = parameters
        else:
            context, feedback = QgsProcessingContext(), Feedback(parameters.pop("cancel_on", None))
            context.setProject(QgsProject.instance())
            try:
                result = processing.run(
                    f"rscount:{name}", parameters, lambda *_: 0, feedback, context
                )
                loaded = [describe(source) for source in context.layersToLoadOnCompletion()]
                results.append({**result, "loaded": loaded})
            except QgsProcessingException as error:
                said = " ".join([*feedback.errors, str(error)])
                results.append({"error": said, "progress": len(feedback.shares)})
    plugin.unload()
    return results


print(
    json.dumps({"layers": layers, "algorithms": algorithms}[sys.argv[1]](*json.loads(sys.argv[2])))
)
