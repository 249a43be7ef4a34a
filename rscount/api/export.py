"""`rscount.export`: a model's counting graph as a plain ONNX file."""

import json
from pathlib import Path

import onnx

import rscount
from rscount.counting.runtimes.openvino_cpu import Precision, check_graph, cpu_runtime
from rscount.errors import OutputError
from rscount.imagery.files import PathLike
from rscount.imagery.levels import LEVELLED_MEDIAN, LEVELLED_SPREAD
from rscount.model.architecture import GRID, UNIT_SIZE
from rscount.model.file import Model, load_model
from rscount.publishing.workspace import Workspace, write_whole


def export(
    output: PathLike = "model.onnx",
    *,
    model: Model | PathLike | None = None,
    use_float: bool = False,
    overwrite: bool = False,
) -> dict[str, object]:
    """Write the int8 graph, or the float one, and give the settings in its metadata.

    Args:
        output: The ONNX file.
        model: A model file, a bundled name or a `Training`, as in `rscount.predict`.
        use_float: Write the float graph.
        overwrite: Whether to replace `output`.
    """
    path, loaded = Path(output), load_model(model)
    if path.suffix.lower() != ".onnx":
        raise OutputError(f"The export is an ONNX file. End {path} in .onnx.")
    Workspace(path, overwrite=overwrite).check([loaded.path])
    precision: Precision = "float" if use_float else "int8"
    check_graph(loaded, precision)  # A graph that we would refuse to run is not passed on.
    cpu_runtime(loaded, 1, precision)
    card = loaded.card
    levelling = {"median": LEVELLED_MEDIAN, "spread": LEVELLED_SPREAD}
    settings: dict[str, object] = {
        "rscount": rscount.__version__,
        "precision": precision,
        "classes": card.classes,
        "thresholds": card.thresholds,
        "bands": card.bands,
        "stretch": card.stretch,
        "gsd": card.gsd,
        "scale": card.scale,
        "stride": card.architecture.stride,
        "margin": card.margin,
        "rim": card.rim,
        "cell": GRID,
        "claim": card.claim,
        "same_object": card.same_object if card.decoder != "proposals" else 0,
        "decoder": card.decoder,
        "unit_size": UNIT_SIZE,
        "levelling": levelling if card.is_levelled else None,
        "credits": card.credits,
    }
    whole = onnx.load_from_string(loaded.part(precision))
    graph = onnx.utils.Extractor(whole).extract_model(["pixels"], list(card.maps))
    onnx.helper.set_model_props(graph, {key: json.dumps(value) for key, value in settings.items()})
    write_whole(path, lambda to: to.write_bytes(graph.SerializeToString()), overwrite=overwrite)
    return {"model": loaded.name, "output": str(path), **settings}
