"""The threat model, the one ascent loop, and the attacks built on it."""
