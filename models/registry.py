"""From a method's name to its class."""

import importlib.util
import sys
from pathlib import Path

from core.errors import InputError
from core.facts import Signature
from models.base.facts import name_of, signature_of
from models.base.method import Method
from models.drl import DRL
from models.erm import ERM
from models.fast_ssdrl import FastSSDRL
from models.ibp import IBP
from models.l1_adversarial import L1Adversarial
from models.pseudo_label import PseudoLabel
from models.rst import RST
from models.sdp import SDP
from models.ssdrl import SSDRL
from models.trades import TRADES
from models.vat import VAT

_CLASSES = SSDRL, FastSSDRL, DRL, PseudoLabel, VAT, ERM, L1Adversarial, SDP, IBP, TRADES, RST
METHODS: dict[str, type[Method]] = {name_of(method): method for method in _CLASSES}

_OWN = "your own method"
SIGNATURES = {name: signature_of(method) for name, method in METHODS.items()} | {
    _OWN: Signature((), {**signature_of(Method).defaults, "method_args": ""})
}


def signature_for(method: str) -> Signature:
    """A user's `file.py:Class` takes its arguments through --method_args."""
    if ":" not in method and method not in METHODS:
        raise InputError(
            f"--method={method} is unknown. Choose from {', '.join(METHODS)}, "
            "or name your own as my_file.py:MyMethod."
        )
    return SIGNATURES.get(method, SIGNATURES[_OWN])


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
