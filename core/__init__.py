"""Errors, value ranges, atomic writes and progress. Imports no TensorFlow."""
