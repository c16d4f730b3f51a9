"""From a method's name to its class."""

import importlib.util
import sys
from pathlib import Path

from core.errors import InputError
from models.drl import DRL
from models.erm import ERM
from models.fast_ssdrl import FastSSDRL
from models.ibp import IBP
from models.l1_adversarial import L1Adversarial
from models.method import Method
from models.pseudo_label import PseudoLabel
from models.rst import RST
from models.sdp import SDP
from models.ssdrl import SSDRL
from models.trades import TRADES
from models.vat import VAT

METHODS: dict[str, type[Method]] = {
    "ssdrl": SSDRL,
    "fast_ssdrl": FastSSDRL,
    "drl": DRL,
    "pseudo_label": PseudoLabel,
    "vat": VAT,
    "erm": ERM,
    "l1_adversarial": L1Adversarial,
    "sdp": SDP,
    "ibp": IBP,
    "trades": TRADES,
    "rst": RST,
}


def method_class(method: str) -> type[Method]:
    """A built-in method, or the class that `file.py:Class` names. That file is run."""
    if method in METHODS:
        return METHODS[method]
    file, _, name = method.rpartition(":")
    spec = importlib.util.spec_from_file_location(f"_own_method_{Path(file).stem}", file)
    assert spec and spec.loader  # True of any name that ends in .py.
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # Not exec_module: its bytecode cache can miss an edit made within the same second.
    exec(compile(Path(file).read_bytes(), file, "exec"), vars(module))
    found = getattr(module, name, None)
    if not (isinstance(found, type) and issubclass(found, Method)):
        raise InputError(f"{file} has no subclass of robustlab.Method named {name}.")
    return found
