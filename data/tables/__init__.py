"""From a table's file to features, and what a threat file says of its columns."""
