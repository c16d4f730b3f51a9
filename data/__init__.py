"""Sources of examples, their one in-memory form, splits and tf.data streams."""
