"""What the algorithms share: Processing parameters that stand for command-line options."""

from __future__ import annotations

from typing import Any

from qgis.core import (
    QgsProcessingAlgorithm,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingParameterRasterLayer,
    QgsProcessingParameterVectorLayer,
    QgsProcessingUtils,
    QgsProviderRegistry,
    QgsVectorFileWriter,
)

from .program import run


class Algorithm(QgsProcessingAlgorithm):
    """A subclass's name and docstring are its title and help."""

    command = ""

    def name(self) -> str:
        return type(self).__name__.lower()

    def displayName(self) -> str:
        return type(self).__name__

    def shortHelpString(self) -> str:
        return " ".join((self.__doc__ or "").split())

    def createInstance(self) -> Algorithm:
        return type(self)()

    def parameters(self) -> list[Any]:
        raise NotImplementedError

    def initAlgorithm(self, config: object = None) -> None:
        for parameter in self.parameters():
            self.addParameter(parameter)

    def prepareAlgorithm(self, parameters: dict[str, Any], context: Any, feedback: Any) -> bool:
        """Layers belong to QGIS's main thread, so every parameter becomes text here."""
        self.values = {
            definition.name(): self._as_text(definition, parameters, context)
            for definition in self.parameterDefinitions()
        }
        return True

    def _as_text(self, definition: Any, parameters: dict[str, Any], context: Any) -> str:
        name = definition.name()
        if definition.isDestination():
            if definition.type() == "fileDestination":
                return str(self.parameterAsFileOutput(parameters, name, context))
            return str(self.parameterAsOutputLayer(parameters, name, context))
        if isinstance(definition, QgsProcessingParameterRasterLayer):
            layer = self.parameterAsRasterLayer(parameters, name, context)
            if layer is not None and layer.providerType() != "gdal":
                raise QgsProcessingException(f"{layer.name()} is not a file. Save it as a GeoTIFF.")
            return "" if layer is None else str(layer.source())
        if isinstance(definition, QgsProcessingParameterVectorLayer):
            layer = self.parameterAsVectorLayer(parameters, name, context)
            return "" if layer is None else _as_file(layer, context)
        return str(self.parameterAsString(parameters, name, context))

    def call(self, feedback: Any, scenes: list[str], *flags: str, **options: str) -> dict[str, Any]:
        """Run the command. `scenes` and the values of `options` are names of parameters."""
        given = {option: self.values[name] for option, name in options.items()}
        named = [f"--{option.replace('_', '-')}={text}" for option, text in given.items() if text]
        positional = [self.values[name] for name in scenes if self.values[name]]
        return run([self.command, "--json", *flags, *named, "--", *positional], feedback)


def load_when_done(context: Any, source: str, title: str) -> None:
    details = QgsProcessingContext.LayerDetails(title, context.project(), title)
    details.forceName = True
    context.addLayerToLoadOnCompletion(source, details)


def _as_file(layer: Any, context: Any) -> str:
    """What rscount must read to see the layer as QGIS shows it, filter and unsaved edits too."""
    parts = QgsProviderRegistry.instance().decodeUri(layer.providerType(), layer.source())
    is_plain = layer.providerType() == "ogr" and not (layer.subsetString() or layer.isModified())
    if is_plain and not parts.get("layerId") and layer.crs() == layer.dataProvider().crs():
        return str(
            parts["path"] + (f"|layername={parts['layerName']}" if parts["layerName"] else "")
        )
    copy = QgsProcessingUtils.generateTempFilename("layer.gpkg")
    options = QgsVectorFileWriter.SaveVectorOptions()
    failed, why, *_ = QgsVectorFileWriter.writeAsVectorFormatV3(
        layer, copy, context.transformContext(), options
    )
    if failed:
        raise QgsProcessingException(f"Cannot pass on {layer.name()}: {why}. Save it as a file.")
    return str(copy)
