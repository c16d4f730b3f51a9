"""Pretrained backbones from the Hugging Face hub, as stock Keras layers.

keras-hub would read more families, but it does not import beside Keras 3.16.
"""
