"""The one reading of a Keras network, and interval and linear bounds through it."""
