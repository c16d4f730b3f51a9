"""Reads an ONNX classifier into stock Keras layers, so that every attack and proof applies."""
