"""Write an untrained YOLO11n as ONNX for GeoDeep. Run with the peers' Python: OUTPUT.onnx"""

import json
import os
import sys

os.environ["YOLO_OFFLINE"] = "1"

import onnx
import torch
from ultralytics.nn.tasks import DetectionModel

network = DetectionModel("yolo11n.yaml", nc=1, verbose=False).eval().fuse(verbose=False)
head = network.model[-1]
head.export, head.format = True, "onnx"
torch.onnx.export(network, (torch.zeros(1, 3, 640, 640),), sys.argv[1], dynamo=False)

model = onnx.load(sys.argv[1])
settings = {"det_type": "YOLO_v8", "resolution": 60, "class_names": {"0": "tree"}}
onnx.helper.set_model_props(model, {name: json.dumps(value) for name, value in settings.items()})
onnx.save(model, sys.argv[1])
