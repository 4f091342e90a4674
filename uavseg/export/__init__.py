"""From a trained network to a bundle.

`bundle.write_bundle` is the entry point. `onnx` exports the graph and checks it against torch, `int8` holds
the INT8 check and `int8_graph` the quantiser, and `pruning` chooses the channels that a backbone can lose.
`reference` describes the training imagery, so that the bundle can flag other imagery.
The quantiser first applies `channels_first`, and both build their graphs with `graph_editor`.
Without torch, `changes` renames and recolours classes, and `deepness` writes the file for QGIS and WebODM.
"""
