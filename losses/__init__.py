"""Pure per-example functions."""
