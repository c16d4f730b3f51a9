"""Networks with a known Lipschitz constant, and the radius that such a constant certifies."""
