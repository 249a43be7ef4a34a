"""Running a counter in torch: on a GPU for `predict`, and on any device while it trains."""

import threading
from collections import deque
from concurrent.futures import Future

import numpy as np
import torch

from rscount.counting.decoding import Map, NamedMaps
from rscount.imagery.pixels import Bytes
from rscount.model.file import Model
from rscount.network.onkl import InferenceNet
from rscount.network.weights import load_network

CALLERS = 8
"""Threads that should call a GPU's runtime, which is also its largest batch."""


class TorchRuntime:
    """Windows of one shape that arrive while the device is busy go through it as one batch."""

    def __init__(self, net: InferenceNet, half: torch.dtype | None = None) -> None:
        self._net, self._half = net.eval(), half
        self._waiting: deque[tuple[Bytes, Future[NamedMaps]]] = deque()
        self._device_lock = threading.Lock()

    @classmethod
    def in_half_precision(cls, model: Model, device: torch.device) -> TorchRuntime:
        net = load_network(model).inference_net()
        net.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return cls(net, torch.float16)

    def __call__(self, pixels: Bytes) -> NamedMaps:
        answer: Future[NamedMaps] = Future()
        self._waiting.append((pixels, answer))
        with self._device_lock:
            while not answer.done():
                self._run_a_batch()
        return answer.result()

    def _run_a_batch(self) -> None:
        batch = [self._waiting.popleft()]
        while self._waiting and self._waiting[0][0].shape == batch[0][0].shape:
            batch.append(self._waiting.popleft())
        windows, answers = zip(*batch, strict=True)
        try:
            maps = self._maps(np.stack(windows))
            for number, answer in enumerate(answers):
                answer.set_result({name: each[number] for name, each in maps.items()})
        except Exception as error:  # Every caller in the batch must hear of it.
            for answer in answers:
                answer.set_exception(error)

    def _maps(self, windows: Bytes) -> dict[str, Map]:
        shared, branch = self._net.shared, self._net.branch
        device = shared.mean.device
        pixels = torch.from_numpy(windows).to(device)  # As bytes, which is a quarter of the copy.
        with torch.no_grad():
            with torch.autocast(device.type, self._half, enabled=self._half is not None):
                pixels = pixels.to(torch.float32, memory_format=torch.channels_last)
                maps = branch(shared(pixels)).maps
            named = branch.head.named(maps.as_float())  # Half-precision scores would tie.
        return {name: each.contiguous().cpu().numpy() for name, each in named.items()}
