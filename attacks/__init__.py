"""The one ascent loop, and the attacks built on it."""
