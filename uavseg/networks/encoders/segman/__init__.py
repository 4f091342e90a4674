"""SegMAN's `encoder`, with its `neighbourhood` attention and selective `scan`, in plain PyTorch."""
