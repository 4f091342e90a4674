"""Encoders, which turn an image into feature maps: any timm model (`timm`), SegFormer's (`mit`) and SegMAN's.

`weights` loads their pretrained weights.
"""
