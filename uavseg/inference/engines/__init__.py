"""What runs a network on a batch of tiles.

`engine` holds the interface and the CPU engines, ONNX Runtime and OpenVINO. `gpu` holds the torch engine, and
is the only part of inference that needs torch.
"""
