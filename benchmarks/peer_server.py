"""A plain KServe predictor on v2 tensors: `python peer_server.py CLASSES BACKBONE WEIGHTS.pt|GRAPH.onnx`.

It runs a frame in one pass, without tiles, which is the least work that a frame can take.
"""

import json
import logging
import socket
import sys
from pathlib import Path

import kserve
import peer_inference
import torch
from kserve.model_server import app
from kserve.protocol.rest.server import RESTServer
from servers import NAME

from uavseg.resources import cpu_budget


class Model(kserve.Model):
    def __init__(self, score: peer_inference.Scorer) -> None:
        super().__init__(NAME)
        self.score, self.ready = score, True
        self.mean, self.std = (torch.tensor(each) for each in (peer_inference.MEAN, peer_inference.STD))

    @torch.inference_mode()
    def predict(self, payload: kserve.InferRequest, headers: object = None) -> kserve.InferResponse:
        images = (torch.tensor(payload.inputs[0].as_numpy()) - self.mean) / self.std
        masks = self.score(images.permute(0, 3, 1, 2)).max(1).indices.byte().numpy()
        output = kserve.InferOutput("mask", list(masks.shape), "UINT8")
        output.set_data_from_numpy(masks, binary_data=True)
        return kserve.InferResponse(payload.id or "1", self.name, [output], use_binary_outputs=True)


def main(classes: str, backbone: str, file: str) -> None:
    logging.disable(logging.INFO)
    torch.set_num_threads(cpu_budget())
    if file.endswith(".onnx"):
        score = peer_inference.on_onnx_runtime(Path(file), cpu_budget())
    else:
        score = peer_inference.eager(peer_inference.load(Path(file), backbone, int(classes)), "cpu")
    # ModelServer.start would listen on every address.
    server = kserve.ModelServer(enable_grpc=False, enable_latency_logging=False)
    server.register_model(Model(score))
    rest = RESTServer(app, server.dataplane, server.model_repository_extension, 0)
    listening = socket.create_server(("127.0.0.1", 0))
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(json.dumps({"page": f"http://127.0.0.1:{listening.getsockname()[1]}/"}), flush=True)
    rest.run([listening])


if __name__ == "__main__":
    main(*sys.argv[1:])
