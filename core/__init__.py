"""Errors, defaults, value ranges, atomic writes, progress and workers. Imports no TensorFlow."""
