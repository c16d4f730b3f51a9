"""The frozen report, and how it is shown."""
