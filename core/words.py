"""Values of flags that the defaults, the flags and the library all know."""

ALL = "all"
NO_TEACHER, OWN_TEACHER, SPREADING, TREES = "none", "ssdrl", "spreading", "trees"
HUB = "hf://"
VERSION = "0.2.0"
