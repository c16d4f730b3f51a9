"""The figures and tables of both papers, and a fair comparison of methods."""
