"""The algorithms of the toolbox, one for each command."""

from __future__ import annotations

from typing import Any, ClassVar

from qgis.core import (
    QgsProcessing,
    QgsProcessingParameterBoolean,
    QgsProcessingParameterFile,
    QgsProcessingParameterFileDestination,
    QgsProcessingParameterNumber,
    QgsProcessingParameterRasterDestination,
    QgsProcessingParameterRasterLayer,
    QgsProcessingParameterString,
    QgsProcessingParameterVectorDestination,
    QgsProcessingParameterVectorLayer,
)

from .algorithm import Algorithm

_POINTS, _POLYGONS = QgsProcessing.TypeVectorPoint, QgsProcessing.TypeVectorPolygon
_UNLESS_ASKED = {"optional": True, "createByDefault": False}


def _scene(meaning: str = "Scene", *, optional: bool = False) -> Any:
    return QgsProcessingParameterRasterLayer("SCENE", meaning, optional=optional)


def _points(*, optional: bool = False) -> Any:
    return QgsProcessingParameterVectorLayer("POINTS", "Counted points", [_POINTS], None, optional)


def _polygons(name: str, meaning: str, *, optional: bool = True) -> Any:
    return QgsProcessingParameterVectorLayer(name, meaning, [_POLYGONS], optional=optional)


def _text(name: str, meaning: str) -> Any:
    return QgsProcessingParameterString(name, meaning, optional=True)


def _check_box(name: str, meaning: str) -> Any:
    return QgsProcessingParameterBoolean(name, meaning, False)


def _resume() -> Any:
    return _check_box("RESUME", "Go on from where the same run stopped")


def _zones_out(meaning: str) -> Any:
    return QgsProcessingParameterVectorDestination("ZONES_OUT", meaning, _POLYGONS, **_UNLESS_ASKED)


def _report() -> Any:
    return QgsProcessingParameterFileDestination(
        "REPORT", "Report", "HTML files (*.html)", **_UNLESS_ASKED
    )


class Count(Algorithm):
    """Finds the objects in a scene, and gives a point for each.

    The model is a .rscount file, or one of the bundled ones, such as trees or buildings.
    """

    command = "predict"
    arguments = ("SCENE",)
    numbers: ClassVar = {"COUNT": "Count"}

    def parameters(self) -> list[Any]:
        return [
            _scene(),
            QgsProcessingParameterString("MODEL", "Model: a bundled name or a file", "trees"),
            _polygons("AOI", "Count only inside"),
            _polygons("ZONES", "Zones to count by"),
            _resume(),
            QgsProcessingParameterVectorDestination("OUTPUT", "Points", _POINTS),
            _zones_out("Counts by zone"),
            QgsProcessingParameterRasterDestination("DENSITY", "Density", **_UNLESS_ASKED),
            _report(),
        ]

    def processAlgorithm(self, parameters: Any, context: Any, feedback: Any) -> dict[str, Any]:
        self.load_zones_unless_named(context, "Counts by zone")
        result = self.call(feedback, "--overwrite")
        feedback.pushInfo(f"Count: {result['count']:,}")
        return self.outputs(result)


class Summarize(Algorithm):
    """Tallies a layer of points by zone, with your saved edits, and without counting again.

    With the scene, each zone also gets its surveyed area and its density.
    """

    command = "summarize"
    arguments = ("POINTS",)
    read_from_file = "POINTS"
    numbers: ClassVar = {"COUNT": "Count"}

    def parameters(self) -> list[Any]:
        return [
            _points(),
            _polygons("ZONES", "Zones to count by", optional=False),
            _scene("Scene that was counted", optional=True),
            _polygons("AOI", "Tally only inside (needs the scene)"),
            QgsProcessingParameterVectorDestination("OUTPUT", "Counts by zone", _POLYGONS),
        ]

    def processAlgorithm(self, parameters: Any, context: Any, feedback: Any) -> dict[str, Any]:
        result = self.call(feedback, "--overwrite")
        feedback.pushInfo(f"Count: {result['count']:,}")
        return self.outputs(result)


class Compare(Algorithm):
    """Matches counted points, one to one, to a layer of known points or footprints.

    Each feature of the result is new (a point with no known object), missing (a known object with
    no point) or matched. A known layer that lies a few metres off still matches. Name the
    scene, so that nothing under its nodata is missing.

    This is not change detection between two dates. The model's own errors are new and missing too,
    so check them over the imagery.
    """

    command = "compare"
    arguments = ("POINTS", "KNOWN")
    read_from_file = "POINTS"
    numbers: ClassVar = {"MATCHED": "Matched", "NEW": "New", "MISSING": "Missing"}

    def parameters(self) -> list[Any]:
        known_kinds = [_POINTS, _POLYGONS]
        return [
            _points(),
            QgsProcessingParameterVectorLayer("KNOWN", "Known points or footprints", known_kinds),
            _scene("Scene that was counted", optional=True),
            _polygons("AOI", "Compare only inside"),
            _text("RADIUS", "Match within, such as 3m"),
            _text("CLASS", "Only points of this class"),
            _check_box("NO_SHIFT", "Do not look for a shift of the known layer"),
            QgsProcessingParameterVectorDestination("OUTPUT", "Comparison", _POINTS),
        ]

    def processAlgorithm(self, parameters: Any, context: Any, feedback: Any) -> dict[str, Any]:
        result = self.call(feedback, "--overwrite")
        feedback.pushInfo(
            "{matched:,} matched, {new:,} new, {missing:,} missing.".format_map(result)
        )
        if shift := result["shift"]:
            way = "{east:+.1f} {unit} east, {north:+.1f} {unit} north".format_map(result | shift)
            feedback.pushInfo(f"The known layer is shifted, which was allowed for: {way}.")
        return self.outputs(result)


class Review(Algorithm):
    """Draws plots for you to check.

    In order, leave one point on each object of a plot, and tick checked. Save both layers, then
    run Estimate. With no points, the plots are empty ones to label.
    """

    command = "review"
    arguments = ("SCENE", "POINTS")
    read_from_file = "POINTS"

    def parameters(self) -> list[Any]:
        return [
            _scene(),
            _points(optional=True),
            _polygons("AOI", "The ground that was counted"),
            _polygons("ZONES", "Zones that are each to get a share of the plots"),
            QgsProcessingParameterNumber("PLOTS", "Plots", optional=True, minValue=1),
            _check_box("EXTEND", "Add them to the review below"),
            QgsProcessingParameterFileDestination("OUTPUT", "Review", "GeoPackage (*.gpkg)"),
        ]

    def prepareAlgorithm(self, parameters: dict[str, Any], context: Any, feedback: Any) -> bool:
        super().prepareAlgorithm(parameters, context, feedback)
        self.keep_after_exit("OUTPUT", ".gpkg", context)
        return True

    def processAlgorithm(self, parameters: Any, context: Any, feedback: Any) -> dict[str, Any]:
        flags = [] if self.is_ticked("EXTEND") else ["--overwrite"]
        result = self.call(feedback, *flags)
        feedback.pushInfo(f"The review is saved as {self.values['OUTPUT']}.")
        for layer in ("plots", "points"):
            source = f"{self.values['OUTPUT']}|layername={layer}"
            self.load_when_done(context, source, f"Review {layer}")
        return self.outputs(result)


class Estimate(Algorithm):
    """Gives the true total with a 95% interval, from the saved, checked plots of a review.

    With zones, each gets a total and an interval of its own. The report is one page to hand over.
    """

    command = "estimate"
    arguments = ("REVIEW",)
    read_from_file = "REVIEW"
    options: ClassVar = {"UNCHANGED": "--accept-unchanged"}
    numbers: ClassVar = {
        "ESTIMATE": "Estimate",
        "LOW": "Low",
        "HIGH": "High",
        "CHECKED": "Checked plots",
        "MORE_PLOTS": "More plots to halve the interval",
    }

    def parameters(self) -> list[Any]:
        return [
            QgsProcessingParameterFile("REVIEW", "Review", extension="gpkg"),
            _polygons("ZONES", "Zones to give totals for"),
            _text("CLASS", "Only this class"),
            _check_box("UNCHANGED", "The checked plots with no edits needed none"),
            _zones_out("Totals by zone"),
            _report(),
        ]

    def processAlgorithm(self, parameters: Any, context: Any, feedback: Any) -> dict[str, Any]:
        self.load_zones_unless_named(context, "Totals by zone")
        result = self.call(feedback, "--overwrite")
        total = (
            "Total: {estimate:,} (95% interval: {low:,} to {high:,}). Checked plots: {checked:,}."
        )
        feedback.pushInfo(total.format_map(result))
        if result["more_plots"]:
            feedback.pushInfo(f"To halve the interval, check about {result['more_plots']:,} more.")
        return self.outputs(result)


class Train(Algorithm):
    """Trains a model on a scene and a layer of points or polygons, or on the checked plots of a
    review.

    Mark every object in the plots that you label. If you will count another scene, give it as the
    imagery with no labels.
    """

    command = "train"
    read_from_file = "LABELS"
    options: ClassVar = {"SCENE": "--data", "ALL": "--labelled=all"}
    numbers: ClassVar = {"F1": "Validation F1"}

    def parameters(self) -> list[Any]:
        return [
            _scene(),
            QgsProcessingParameterVectorLayer("LABELS", "Labels, or either layer of a review"),
            _polygons("AOI", "Where the labels are complete"),
            _check_box("ALL", "Ground with no labels has no objects"),
            QgsProcessingParameterRasterLayer(
                "UNLABELLED", "More imagery, with no labels", optional=True
            ),
            _text("CLASS", "Class"),
            _text("FROM", "Model to fine-tune"),
            _text("TIME", "Time, such as 90s or 10m"),
            _resume(),
            QgsProcessingParameterFileDestination("OUTPUT", "Model", "Models (*.rscount)"),
            _report(),
        ]

    def prepareAlgorithm(self, parameters: dict[str, Any], context: Any, feedback: Any) -> bool:
        super().prepareAlgorithm(parameters, context, feedback)
        self.keep_after_exit("OUTPUT", ".rscount", context)
        return True

    def processAlgorithm(self, parameters: Any, context: Any, feedback: Any) -> dict[str, Any]:
        result = self.call(feedback, "--overwrite")
        feedback.pushInfo(f"The model is saved as {self.values['OUTPUT']}.")
        return self.outputs(result["metrics"])
