"""Training a network on a dataset or a pairing.

`train.train` is the entry point. It takes `settings` (named in `presets`, completed by `auto_config`), has
`build` make the network and `trainer` fit it, and exports the result. `data` draws the batches, `losses`
holds the losses, and `run` keeps a run's folder and checkpoints. `distributed` sets up DDP.
"""
