"""The built-in networks, backbones, and a user's own."""
