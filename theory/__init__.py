"""The generalisation bounds of both papers, as numbers."""
