"""The run folder, and opening anyone's model."""
