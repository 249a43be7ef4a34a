"""Count, Train, Review and Estimate."""

from __future__ import annotations

from typing import Any

from qgis.core import (
    QgsProcessing,
    QgsProcessingException,
    QgsProcessingOutputNumber,
    QgsProcessingParameterBoolean,
    QgsProcessingParameterFile,
    QgsProcessingParameterFileDestination,
    QgsProcessingParameterNumber,
    QgsProcessingParameterRasterDestination,
    QgsProcessingParameterRasterLayer,
    QgsProcessingParameterString,
    QgsProcessingParameterVectorDestination,
    QgsProcessingParameterVectorLayer,
    QgsProcessingUtils,
)

from .algorithm import Algorithm, load_when_done

_POINTS, _POLYGONS = QgsProcessing.TypeVectorPoint, QgsProcessing.TypeVectorPolygon
_UNLESS_ASKED = {"optional": True, "createByDefault": False}


def _scene() -> Any:
    return QgsProcessingParameterRasterLayer("SCENE", "Scene")


def _polygons(name: str, meaning: str) -> Any:
    return QgsProcessingParameterVectorLayer(name, meaning, [_POLYGONS], optional=True)


def _resume() -> Any:
    return QgsProcessingParameterBoolean("RESUME", "Go on from where the same run stopped", False)


class Count(Algorithm):
    """Finds the objects in a scene, and gives a point for each. The model is a .rscount file, or
    one of the bundled ones: trees, trees-nir or buildings."""

    command = "predict"

    def parameters(self) -> list[Any]:
        self.addOutput(QgsProcessingOutputNumber("COUNT", "Count"))
        return [
            _scene(),
            QgsProcessingParameterString("MODEL", "Model: a bundled name or a file", "trees"),
            _polygons("AOI", "Count only inside"),
            _polygons("ZONES", "Zones to count by"),
            _resume(),
            QgsProcessingParameterVectorDestination("OUTPUT", "Points", _POINTS),
            QgsProcessingParameterVectorDestination(
                "ZONES_OUT", "Counts by zone", _POLYGONS, **_UNLESS_ASKED
            ),
            QgsProcessingParameterRasterDestination("DENSITY", "Density", **_UNLESS_ASKED),
            QgsProcessingParameterFileDestination(
                "REPORT", "Report", "HTML files (*.html)", **_UNLESS_ASKED
            ),
        ]

    def processAlgorithm(self, parameters: Any, context: Any, feedback: Any) -> dict[str, Any]:
        if self.values["ZONES"] and not self.values["ZONES_OUT"]:
            self.values["ZONES_OUT"] = QgsProcessingUtils.generateTempFilename("zones.gpkg")
            load_when_done(context, self.values["ZONES_OUT"], "Counts by zone")
        outputs = {name.lower(): name for name in ("OUTPUT", "ZONES_OUT", "DENSITY", "REPORT")}
        flags = ["--overwrite", *self.ticked(resume="RESUME")]
        result = self.call(
            feedback, ["SCENE"], *flags, model="MODEL", aoi="AOI", zones="ZONES", **outputs
        )
        feedback.pushInfo(f"Counted {result['count']:,}.")
        written = {name: self.values[name] for name in outputs.values() if self.values[name]}
        return {"COUNT": result["count"], **written}


class Train(Algorithm):
    """Trains a model on a scene and a layer of points or polygons, or on the checked plots of a
    review. Mark every object in the plots that you label."""

    command = "train"

    def parameters(self) -> list[Any]:
        self.addOutput(QgsProcessingOutputNumber("F1", "Validation F"))
        return [
            _scene(),
            QgsProcessingParameterVectorLayer("LABELS", "Labels, or either layer of a review"),
            _polygons("AOI", "Where the labels are complete"),
            QgsProcessingParameterBoolean("ALL", "Ground with no labels has no objects", False),
            QgsProcessingParameterString("CLASS", "Class", optional=True),
            QgsProcessingParameterString("FROM", "Model to fine-tune", optional=True),
            QgsProcessingParameterString("TIME", "Time, such as 90s or 10m", optional=True),
            _resume(),
            QgsProcessingParameterFileDestination("OUTPUT", "Model", "Models (*.rscount)"),
            QgsProcessingParameterFileDestination(
                "REPORT", "Report", "HTML files (*.html)", **_UNLESS_ASKED
            ),
        ]

    def prepareAlgorithm(self, parameters: dict[str, Any], context: Any, feedback: Any) -> bool:
        # A copy of a review's points would lose its plots, and so which ground was checked.
        labels = self.parameterAsVectorLayer(parameters, "LABELS", context)
        if labels is not None and labels.isModified():
            raise QgsProcessingException(f"Save the edits of {labels.name()} first.")
        super().prepareAlgorithm(parameters, context, feedback)
        self.keep_after_exit("OUTPUT", ".rscount", context)
        return True

    def processAlgorithm(self, parameters: Any, context: Any, feedback: Any) -> dict[str, Any]:
        names = ("LABELS", "AOI", "CLASS", "FROM", "TIME", "OUTPUT", "REPORT")
        options = {name.lower(): name for name in names}
        flags = ["--overwrite", *self.ticked(resume="RESUME")]
        flags += ["--labelled=all"] if self.ticked(labelled="ALL") else []
        result = self.call(feedback, [], *flags, data="SCENE", **options)
        feedback.pushInfo(f"The model is saved as {self.values['OUTPUT']}.")
        written = {name: self.values[name] for name in names[-2:] if self.values[name]}
        return {"F1": result["metrics"]["f1"], **written}


class Review(Algorithm):
    """Draws plots for you to check. In order, leave one point on each object of a plot and tick
    checked; then run Estimate. With no points, the plots are empty ones to label."""

    command = "review"

    def parameters(self) -> list[Any]:
        return [
            _scene(),
            QgsProcessingParameterVectorLayer("POINTS", "Counted points", [_POINTS], optional=True),
            _polygons("AOI", "The ground that was counted"),
            QgsProcessingParameterNumber("PLOTS", "Plots", defaultValue=30, minValue=1),
            QgsProcessingParameterBoolean("EXTEND", "Add them to the review below", False),
            QgsProcessingParameterFileDestination("OUTPUT", "Review", "GeoPackage (*.gpkg)"),
        ]

    def prepareAlgorithm(self, parameters: dict[str, Any], context: Any, feedback: Any) -> bool:
        super().prepareAlgorithm(parameters, context, feedback)
        self.keep_after_exit("OUTPUT", ".gpkg", context)
        return True

    def processAlgorithm(self, parameters: Any, context: Any, feedback: Any) -> dict[str, Any]:
        [flag] = self.ticked(extend="EXTEND") or ["--overwrite"]
        self.call(feedback, ["SCENE", "POINTS"], flag, aoi="AOI", plots="PLOTS", output="OUTPUT")
        feedback.pushInfo(f"The review is saved as {self.values['OUTPUT']}.")
        for layer in ("plots", "points"):
            load_when_done(context, f"{self.values['OUTPUT']}|layername={layer}", f"Review {layer}")
        return {"OUTPUT": self.values["OUTPUT"]}


class Estimate(Algorithm):
    """Gives the true total with a 95% interval, from the saved, checked plots of a review."""

    command = "estimate"
    _NUMBERS = ("ESTIMATE", "LOW", "HIGH", "CHECKED", "MORE_PLOTS")

    def parameters(self) -> list[Any]:
        for name in self._NUMBERS:
            self.addOutput(QgsProcessingOutputNumber(name, name.replace("_", " ").capitalize()))
        return [
            QgsProcessingParameterFile("REVIEW", "Review", extension="gpkg"),
            QgsProcessingParameterBoolean("UNCHANGED", "The plots needed no corrections", False),
            QgsProcessingParameterString("CLASS", "Class", optional=True),
        ]

    def processAlgorithm(self, parameters: Any, context: Any, feedback: Any) -> dict[str, Any]:
        result = self.call(
            feedback, ["REVIEW"], *self.ticked(accept_unchanged="UNCHANGED"), **{"class": "CLASS"}
        )
        feedback.pushInfo(
            "{estimate:,}, with a 95% interval of {low:,} to {high:,}, from {checked} plots. "
            "About {more_plots} more would halve it.".format_map(result)
        )
        return {name: result[name.lower()] for name in self._NUMBERS}
