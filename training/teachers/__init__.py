"""Teachers. Each gives every unlabelled row a probability for each class."""
