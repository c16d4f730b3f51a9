"""Searches for settings, with Keras Tuner."""
