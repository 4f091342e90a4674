"""The KServe predictor: a REST and gRPC server in front of one segmenter.

`run` loads the model and binds the ports. A REST request passes `access`, and goes from its route in `rest`
through `handler`, which reads the body, to `v1` or `v2`, which parse it; `grpc` does the same for gRPC.
`predictor` then segments the images, within the room that `admission` grants and through the tile queue of
`batching`, and `outputs` encodes the answer.
"""
