"""Run by QGIS's own Python for test_qgis.py: TASK ARGUMENTS_AS_JSON. Prints JSON."""

import importlib
import json
import sys
import threading
import time
from pathlib import Path

from qgis.core import (
    QgsApplication,
    QgsExpression,
    QgsExpressionContextUtils,
    QgsProcessingAlgRunnerTask,
    QgsProcessingContext,
    QgsProcessingFeedback,
    QgsProcessingOutputLayerDefinition,
    QgsProcessingUtils,
    QgsProject,
    QgsRenderContext,
    QgsVectorLayer,
)

application = QgsApplication([], False)
application.initQgis()


def open_layer(source):
    provider = "ogr"
    if source.endswith(".csv"):  # As Layer > Add Delimited Text Layer opens it.
        where = "?type=csv&xField=longitude&yField=latitude&crs=EPSG:4326"
        source, provider = Path(source).resolve().as_uri() + where, "delimitedtext"
    return QgsVectorLayer(source, "layer", provider)


def describe(layer):
    """What QGIS makes of a layer, and the colour that it draws each feature in."""
    if not isinstance(layer, QgsVectorLayer):
        return {"renderer": layer.renderer().type()}
    renderer, context = layer.renderer().clone(), QgsRenderContext()
    label = QgsExpression(layer.labeling().settings().fieldName if layer.labeling() else "''")
    colours, labels = [], []
    context.expressionContext().appendScope(QgsExpressionContextUtils.layerScope(layer))
    renderer.startRender(context, layer.fields())
    for feature in layer.getFeatures():
        context.expressionContext().setFeature(feature)
        symbol = renderer.symbolForFeature(feature, context)
        is_outline = "plots" in layer.source()
        colour = symbol and (symbol.symbolLayer(0).strokeColor() if is_outline else symbol.color())
        colours.append(colour and colour.name())
        labels.append(str(label.evaluate(context.expressionContext())))
    renderer.stopRender(context)
    fields = layer.fields()
    return {
        "crs": layer.crs().authid(),
        "renderer": renderer.type(),
        "colours": colours,
        "labels": labels,
        "widgets": {f.name(): layer.editorWidgetSetup(i).type() for i, f in enumerate(fields)},
        "defaults": {f.name(): str(layer.defaultValue(i)) for i, f in enumerate(fields)},
    }


def layers(*sources):
    return [describe(open_layer(source)) for source in sources]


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


def tick(review, should_save):
    layer = QgsProject.instance().addMapLayer(QgsVectorLayer(review + "|layername=plots", "plots"))
    layer.startEditing()
    for feature in layer.getFeatures():
        layer.changeAttributeValue(feature.id(), layer.fields().indexOf("checked"), True)
    return layer.commitChanges() if should_save else layer.isModified()


def run_as_the_dialog_does(name, parameters):
    """In the background. The parameter `open` lists the outputs to open afterwards."""
    context, feedback = QgsProcessingContext(), Feedback(parameters.pop("cancel_on", None))
    context.setProject(QgsProject.instance())
    for output in parameters.pop("open", ()):
        parameters[output] = QgsProcessingOutputLayerDefinition(
            parameters[output], context.project()
        )
    algorithm = QgsApplication.processingRegistry().algorithmById(f"rscount:{name}")
    task, outcome = QgsProcessingAlgRunnerTask(algorithm, parameters, context, feedback), []
    if not task.isCanceled():
        task.executed.connect(lambda *given: outcome.extend(given))
        QgsApplication.taskManager().addTask(task)
        while not outcome:
            application.processEvents()
            time.sleep(0.02)
    if not outcome or not outcome[0]:
        return {"error": " ".join(feedback.errors), "progress": len(feedback.shares)}
    sources = context.layersToLoadOnCompletion()
    opened = [QgsProcessingUtils.mapLayerFromString(source, context) for source in sources]
    return {**outcome[1], "loaded": list(map(describe, opened))}


def algorithms(plugins, *steps):
    sys.path += [plugins, QgsApplication.pkgDataPath() + "/python/plugins"]
    from processing.core.ProcessingConfig import ProcessingConfig

    plugin = importlib.import_module("rscount_processing").classFactory(None)
    plugin.initGui()
    results = []
    for name, parameters in steps:
        if name == "tick":
            results.append(tick(*parameters))
        elif name == "close":
            QgsProject.instance().clear()
        elif name == "setting":
            ProcessingConfig.settings["RSCOUNT_PROGRAM"].value = parameters
        else:
            results.append(run_as_the_dialog_does(name, parameters))
    plugin.unload()
    return results


print(
    json.dumps({"layers": layers, "algorithms": algorithms}[sys.argv[1]](*json.loads(sys.argv[2])))
)
