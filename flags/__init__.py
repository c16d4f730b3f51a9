"""Command-line flags, turned into frozen and validated settings. Imports no TensorFlow."""
