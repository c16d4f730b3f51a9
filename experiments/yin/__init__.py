"""The experiments of Yin, Ramchandran and Bartlett (ICML 2019)."""
