"""The losses: cross-entropy, Dice and focal in `segmentation`, and a teacher's in `distillation`."""
