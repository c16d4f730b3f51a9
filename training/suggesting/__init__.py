"""suggest.py: which rows to label, and which labels to look at again."""
