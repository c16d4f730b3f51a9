"""The network for tables, and the bounds that prove its answers."""
