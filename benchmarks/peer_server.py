"""A KServe predictor of the baseline, from JPEG to PNG: `python peer_server.py MODEL`.

It runs a frame in one pass, which is the least work that a frame can take. On a GPU, the frames that wait
run as one batch.
"""

import asyncio
import json
import logging
import socket
import sys
from pathlib import Path

import cv2
import kserve
import peer_inference
from kserve.model_server import app
from kserve.protocol.rest.server import RESTServer
from servers import NAME


class Model(kserve.Model):
    def __init__(self, baseline: peer_inference.Baseline) -> None:
        super().__init__(NAME)
        self.baseline, self.ready = baseline, True
        self.waiting: list[tuple[object, asyncio.Future]] = []
        self.running = asyncio.Lock()

    async def predict(self, payload: bytes, headers: object = None) -> bytes:
        mask = asyncio.get_running_loop().create_future()
        frame = await asyncio.to_thread(self.baseline.decode, payload)
        self.waiting.append((frame, mask))
        while not mask.done():
            async with self.running:
                if not mask.done():
                    await self._run_batch()
        return (await asyncio.to_thread(cv2.imencode, ".png", mask.result()))[1].tobytes()

    async def _run_batch(self) -> None:
        frames, masks = zip(*self.waiting[: self.baseline.batch_size], strict=True)
        del self.waiting[: len(frames)]
        for mask, indices in zip(masks, await asyncio.to_thread(self.baseline.run, frames), strict=True):
            mask.set_result(indices)


def main(file: str) -> None:
    logging.disable(logging.INFO)
    # ModelServer.start would listen on every address.
    server = kserve.ModelServer(enable_grpc=False, enable_latency_logging=False)
    server.register_model(Model(peer_inference.open_baseline(Path(file))))
    rest = RESTServer(app, server.dataplane, server.model_repository_extension, 0)
    listening = socket.create_server(("127.0.0.1", 0))
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(json.dumps({"page": f"http://127.0.0.1:{listening.getsockname()[1]}/"}), flush=True)
    rest.run([listening])


if __name__ == "__main__":
    main(*sys.argv[1:])
