"""TensorFlow leaves oneDNN off on some processors where it is the faster back end."""

import os
import platform


def prefer_onednn() -> None:
    """TensorFlow reads this once, as it loads."""
    if platform.machine() in ("x86_64", "AMD64"):
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
