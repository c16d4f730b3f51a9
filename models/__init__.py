"""The methods, one to a file; the networks; export."""
