"""What every method shares: its base class, the step, and `fit`."""
