"""What the unlabelled rows are worth with the defaults, on seven data sets."""
