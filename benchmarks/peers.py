"""The peers' side of speed.py, run with the peers' Python. YOLO11n's weights are untrained."""

import json
import os
import sys
import time
from pathlib import Path

os.environ["YOLO_OFFLINE"] = "1"
sys.modules["openvino_telemetry"] = None

SIDE = 640


def prepare(folder: str) -> None:
    """YOLO11n for SAHI, as ONNX for GeoDeep, and in OpenVINO int8."""
    import nncf
    import onnx
    import openvino
    import torch
    from ultralytics.nn.tasks import DetectionModel

    torch.manual_seed(0)
    network = DetectionModel("yolo11n.yaml", nc=1, verbose=False).train()
    samples = [torch.rand(1, 3, SIDE, SIDE) for _ in range(4)]
    # Fresh norms let the signal die out, which would leave nothing to quantise.
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = None
    with torch.no_grad():
        network(torch.cat(samples))
    for scores in network.model[-1].cv3:  # It finds nothing, so the peers have no boxes to handle.
        scores[-1].bias.data -= 1000
    torch.save({"model": network.eval(), "train_args": {}}, Path(folder, "yolo11n.pt"))

    head, path = network.fuse(verbose=False).model[-1], str(Path(folder, "yolo11n.onnx"))
    head.export, head.format = True, "onnx"
    torch.onnx.export(network, (samples[0],), path, dynamo=False)
    model = onnx.load(path)
    settings = {"det_type": "YOLO_v8", "resolution": 60, "class_names": {"0": "tree"}}
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in settings.items()})
    onnx.save(model, path)

    data = nncf.Dataset([sample.numpy() for sample in samples])
    int8 = nncf.quantize(openvino.Core().read_model(path), data, subset_size=len(samples))
    openvino.save_model(int8, Path(folder, "yolo11n-int8.xml"))


def sahi(scene: str, folder: str) -> None:
    from sahi import AutoDetectionModel
    from sahi.predict import get_sliced_prediction

    weights = str(Path(folder, "yolo11n.pt"))
    model = AutoDetectionModel.from_pretrained("ultralytics", model_path=weights, device="cpu")
    found = get_sliced_prediction(scene, model, slice_height=SIDE, slice_width=SIDE, verbose=0)
    Path(folder, "boxes.json").write_text(json.dumps(found.to_coco_annotations(), default=float))


def bare(folder: str) -> None:
    """Print the network's megapixels a second, with every core busy and nothing else to do."""
    import numpy as np
    import openvino

    settings = {"PERFORMANCE_HINT": "THROUGHPUT"}
    network = openvino.Core().compile_model(Path(folder, "yolo11n-int8.xml"), "CPU", settings)
    queue, tile = openvino.AsyncInferQueue(network), np.zeros((1, 3, SIDE, SIDE), np.float32)
    for tiles in (8, 160):  # The first are a warm-up.
        started = time.perf_counter()
        for _ in range(tiles):
            queue.start_async(tile, share_inputs=True)
        queue.wait_all()
    print(tiles * SIDE**2 / 1e6 / (time.perf_counter() - started))


{"prepare": prepare, "sahi": sahi, "bare": bare}[sys.argv[1]](*sys.argv[2:])
