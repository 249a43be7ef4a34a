"""What the algorithms share: Processing parameters that stand for command-line options."""

from __future__ import annotations

import os
from itertools import count
from pathlib import Path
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
        self._refuse_to_replace_a_layer(parameters, context)
        return True

    def _refuse_to_replace_a_layer(self, parameters: dict[str, Any], context: Any) -> None:
        """rscount cannot know the file of a layer that it is given as a copy."""
        outputs = [self.values[each.name()] for each in self.destinationParameterDefinitions()]
        for each in self.parameterDefinitions():
            if isinstance(each, QgsProcessingParameterVectorLayer):
                layer = self.parameterAsVectorLayer(parameters, each.name(), context)
                file = layer and _parts_of(layer).get("path")
                if file and any(Path(file).resolve() == Path(out).resolve() for out in outputs):
                    raise QgsProcessingException(f"{file} is an input. Name another output.")

    def keep_after_exit(self, name: str, ending: str, context: Any) -> None:
        """QGIS deletes a temporary output at exit, so move it beside the project or the scene."""
        if Path(QgsProcessingUtils.tempFolder()) not in Path(self.values[name]).parents:
            return
        scene, project = Path(self.values["SCENE"]), context.project()
        folders = [project and project.homePath(), scene.parent if scene.exists() else None]
        temporary = Path(QgsProcessingUtils.tempFolder()).resolve()
        lasting = (Path(folder).resolve() for folder in folders if folder)
        folder = next(
            (f for f in lasting if os.access(f, os.W_OK) and not f.is_relative_to(temporary)),
            Path.home(),
        )
        stem = f"{scene.stem}-{self.command}" if scene.exists() else self.command
        paths = (folder / f"{stem}-{number}{ending}" for number in count(1))
        self.values[name] = str(next(path for path in paths if not path.exists()))

    def ticked(self, **flags: str) -> list[str]:
        """The options whose check box is ticked. The values of `flags` are names of parameters."""
        chosen = (flag for flag, name in flags.items() if self.values[name].lower() == "true")
        return [f"--{flag.replace('_', '-')}" for flag in chosen]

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


def _parts_of(layer: Any) -> dict[str, Any]:
    return dict(QgsProviderRegistry.instance().decodeUri(layer.providerType(), layer.source()))


def _as_file(layer: Any, context: Any) -> str:
    """What rscount must read to see the layer as QGIS shows it, filter and unsaved edits too."""
    parts = _parts_of(layer)
    path, name = parts.get("path"), parts.get("layerName")
    # Any other source picks among the file's features, such as by `|geometrytype=`.
    is_whole = layer.source() in (path, f"{path}|layername={name}") and os.path.exists(str(path))
    is_plain = layer.providerType() == "ogr" and not (layer.subsetString() or layer.isModified())
    if is_whole and is_plain and layer.crs() == layer.dataProvider().crs():
        return str(layer.source())
    copy = QgsProcessingUtils.generateTempFilename("layer.gpkg")
    options = QgsVectorFileWriter.SaveVectorOptions()
    failed, why, *_ = QgsVectorFileWriter.writeAsVectorFormatV3(
        layer, copy, context.transformContext(), options
    )
    if failed:
        raise QgsProcessingException(f"Cannot pass on {layer.name()}: {why}. Save it as a file.")
    return str(copy)
