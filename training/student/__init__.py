"""The stage that trains the student: its parts, its loop, its callbacks and its checkpoints."""
