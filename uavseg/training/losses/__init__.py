"""The losses. `objective.Objective` adds up those that a run uses.

`segmentation` has cross-entropy, Dice and focal loss; `distillation` the loss against a teacher; `relation`
the link between paired datasets; and `smoothness` the loss for sparse labels.
"""
