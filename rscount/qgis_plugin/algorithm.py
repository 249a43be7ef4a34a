"""What the algorithms share: Processing parameters that stand for command-line options."""

from __future__ import annotations

import os
import re
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, ClassVar

from qgis.core import (
    QgsProcessingAlgorithm,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingOutputNumber,
    QgsProcessingParameterBoolean,
    QgsProcessingParameterRasterLayer,
    QgsProcessingParameterVectorLayer,
    QgsProcessingUtils,
    QgsProviderRegistry,
    QgsVectorFileWriter,
    QgsVectorLayer,
    QgsWkbTypes,
)

from .program import run


class Algorithm(QgsProcessingAlgorithm):
    """A subclass's name and docstring are its title and help."""

    command = ""
    arguments: tuple[str, ...] = ()
    """The parameters that are the command's arguments, in order. Every other is an option."""
    options: ClassVar[dict[str, str]] = {}
    """The options that are not spelt as their parameter is, as --zones-out is for ZONES_OUT."""
    read_from_file = ""
    """The parameter whose file says more than a copy of a layer would: which plots were checked,
    or which ground was surveyed."""
    numbers: ClassVar[dict[str, str]] = {}
    """The title of each figure that it gives back, by its key in the JSON in capitals."""

    def name(self) -> str:
        return type(self).__name__.lower()

    def displayName(self) -> str:
        return type(self).__name__

    def shortHelpString(self) -> str:
        paragraphs = (self.__doc__ or "").split("\n\n")
        return "\n".join(" ".join(paragraph.split()) for paragraph in paragraphs)

    def createInstance(self) -> Algorithm:
        return type(self)()

    def parameters(self) -> list[Any]:
        raise NotImplementedError

    def initAlgorithm(self, config: object = None) -> None:
        for parameter in self.parameters():
            self.addParameter(parameter)
        for name, title in self.numbers.items():
            self.addOutput(QgsProcessingOutputNumber(name, title))

    def prepareAlgorithm(self, parameters: dict[str, Any], context: Any, feedback: Any) -> bool:
        """Layers belong to QGIS's main thread, so every parameter becomes text here."""
        if self.read_from_file:
            self._refuse_unsaved_edits(self.read_from_file, parameters, context)
        self.values = {
            definition.name(): self._as_text(definition, parameters, context)
            for definition in self.parameterDefinitions()
        }
        self._refuse_to_replace_a_layer(parameters, context)
        # QGIS forgets these when it runs the algorithm in the background.
        wanted = context.layersToLoadOnCompletion()
        self._to_load = {file: wanted[file] for file in self._files().values() if file in wanted}
        return True

    def postProcessAlgorithm(self, context: Any, feedback: Any) -> dict[str, Any]:
        """Processing opens a result without its own style, so each is opened here first."""
        for source, details in self._to_load.items():
            layer = QgsProcessingUtils.mapLayerFromString(source, context)
            if layer is None:
                continue
            if context.temporaryLayerStore().mapLayer(layer.id()):
                layer.loadDefaultStyle()
            else:  # It is in the project already, with the style that it has there.
                layer.reload()
                layer.triggerRepaint()
            details.layerSortKey = _drawing_order(layer)
            context.addLayerToLoadOnCompletion(source, details)
        return {}  # The results stay as they are.

    def load_when_done(self, context: Any, source: str, title: str) -> None:
        details = QgsProcessingContext.LayerDetails(title, context.project(), title)
        details.forceName = True
        self._to_load[source] = details

    def _refuse_to_replace_a_layer(self, parameters: dict[str, Any], context: Any) -> None:
        """rscount cannot know the file of a layer that it is given as a copy."""
        outputs = self._files().values()
        for each in self.parameterDefinitions():
            if isinstance(each, QgsProcessingParameterVectorLayer):
                layer = self.parameterAsVectorLayer(parameters, each.name(), context)
                for file in outputs:
                    if layer is not None and _is_in(layer, file):
                        raise QgsProcessingException(f"{file} is an input. Name another output.")

    def _refuse_unsaved_edits(self, name: str, parameters: dict[str, Any], context: Any) -> None:
        """In the parameter's layer, or in any other layer of its file."""
        if isinstance(self.parameterDefinition(name), QgsProcessingParameterVectorLayer):
            given = self.parameterAsVectorLayer(parameters, name, context)
            file = None if given is None else _parts_of(given).get("path")
        else:
            file = self.parameterAsFile(parameters, name, context)
        layers = context.project().mapLayers().values() if context.project() else []
        for layer in layers:
            is_edited = isinstance(layer, QgsVectorLayer) and layer.isModified()
            if is_edited and file and _is_in(layer, file):
                raise QgsProcessingException(f"Save the edits of {layer.name()} first.")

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

    def is_ticked(self, name: str) -> bool:
        return self.values[name] == "True"

    def load_zones_unless_named(self, context: Any, title: str) -> None:
        """Whoever gives zones wants to see them, also without naming a file for them."""
        if self.values["ZONES"] and not self.values["ZONES_OUT"]:
            self.values["ZONES_OUT"] = QgsProcessingUtils.generateTempFilename("zones.gpkg")
            self.load_when_done(context, self.values["ZONES_OUT"], title)

    def outputs(self, result: dict[str, Any]) -> dict[str, Any]:
        """What Processing is given back: the `numbers` in a command's JSON, and the files."""
        return {name: result[name.lower()] for name in self.numbers} | self._files()

    def _files(self) -> dict[str, str]:
        """The files that were asked for, by the names of their parameters."""
        names = [definition.name() for definition in self.destinationParameterDefinitions()]
        return {name: self.values[name] for name in names if self.values[name]}

    def _as_text(self, definition: Any, parameters: dict[str, Any], context: Any) -> str:
        name = definition.name()
        if definition.isDestination():
            if definition.type() == "fileDestination":
                return str(self.parameterAsFileOutput(parameters, name, context))
            return str(self.parameterAsOutputLayer(parameters, name, context))
        if isinstance(definition, QgsProcessingParameterBoolean):
            return str(self.parameterAsBoolean(parameters, name, context))
        if isinstance(definition, QgsProcessingParameterRasterLayer):
            layer = self.parameterAsRasterLayer(parameters, name, context)
            if layer is not None and layer.providerType() != "gdal":
                raise QgsProcessingException(f"{layer.name()} is not a file. Save it as a GeoTIFF.")
            return "" if layer is None else str(layer.source())
        if isinstance(definition, QgsProcessingParameterVectorLayer):
            layer = self.parameterAsVectorLayer(parameters, name, context)
            return "" if layer is None else _as_file(layer, context)
        return str(self.parameterAsString(parameters, name, context))

    def call(self, feedback: Any, *flags: str) -> dict[str, Any]:
        """Run the command with the parameters' values, and give its JSON."""
        options = list(flags)
        for option, definition in self._options().items():
            value = self.values[definition.name()]
            if isinstance(definition, QgsProcessingParameterBoolean):
                if self.is_ticked(definition.name()):
                    options.append(option)
            elif value:
                options.append(f"{option}={value}")
        arguments = [self.values[name] for name in self.arguments if self.values[name]]
        reword = partial(_reworded, {o: each.description() for o, each in self._options().items()})
        return run([self.command, "--json", *options, "--", *arguments], feedback, reword)

    def _options(self) -> dict[str, Any]:
        """The definition of each parameter that is an option, by that option."""
        options = {}
        for definition in self.parameterDefinitions():
            name = definition.name()
            if name not in self.arguments:
                options[self.options.get(name, "--" + name.lower().replace("_", "-"))] = definition
        return options


def _reworded(titles: dict[str, str], message: str) -> str:
    """A message of rscount's, with the dialog's title for each option that it speaks of."""
    for option, title in titles.items():
        spelling = re.escape(option).replace("=", "[= ]")
        message = re.sub(rf"(?<!\S){spelling}(?![\w-])", f'"{title}"', message)
    return message


def _is_in(layer: Any, file: str) -> bool:
    own = _parts_of(layer).get("path")
    return bool(own) and Path(str(own)).resolve() == Path(file).resolve()


def _drawing_order(layer: Any) -> int:
    """Points lie over polygons, and those over rasters."""
    if not isinstance(layer, QgsVectorLayer):
        return 0
    return 2 if layer.geometryType() == QgsWkbTypes.PointGeometry else 1


def _parts_of(layer: Any) -> dict[str, Any]:
    return dict(QgsProviderRegistry.instance().decodeUri(layer.providerType(), layer.source()))


def _as_file(layer: Any, context: Any) -> str:
    """What rscount must read to see the layer as QGIS shows it, filter and unsaved edits too."""
    parts = _parts_of(layer)
    path, name = parts.get("path"), parts.get("layerName")
    unfiltered, _, subset = layer.source().partition("|subset=")
    # Any other source picks among the file's features, such as by `|geometrytype=`.
    is_whole = unfiltered in (path, f"{path}|layername={name}") and os.path.exists(str(path))
    # rscount applies a condition itself, and so still finds what the file says was surveyed.
    is_condition = subset == layer.subsetString() and not re.match(r"(?i)\s*select\b", subset)
    is_saved = layer.providerType() == "ogr" and not layer.isModified()
    if is_whole and is_condition and is_saved and layer.crs() == layer.dataProvider().crs():
        return str(layer.source())
    copy = QgsProcessingUtils.generateTempFilename("layer.gpkg")
    options = QgsVectorFileWriter.SaveVectorOptions()
    failed, why, *_ = QgsVectorFileWriter.writeAsVectorFormatV3(
        layer, copy, context.transformContext(), options
    )
    if failed:
        raise QgsProcessingException(f"Cannot pass on {layer.name()}: {why}. Save it as a file.")
    return str(copy)
