"""Measurements beside other libraries, which `make benchmark-tools` installs."""
