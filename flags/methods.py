"""From a method's name to its dataclass of settings."""

import dataclasses
from typing import Annotated, ClassVar

from core.errors import InputError
from flags.ball_methods import (
    IBPSettings,
    L1AdversarialSettings,
    RSTSettings,
    SDPSettings,
    TRADESSettings,
)
from flags.data import absolute
from flags.method_base import MethodSettings, SemiSupervisedSettings, read_keywords
from flags.najafi_methods import (
    DRLSettings,
    FastSSDRLSettings,
    PseudoLabelSettings,
    SSDRLSettings,
    VATSettings,
)
from flags.options import Option


def _checked_keywords(text: str) -> str:
    read_keywords(text)
    return text


@dataclasses.dataclass(frozen=True, kw_only=True)
class OwnMethodSettings(SemiSupervisedSettings):
    # For a subclass of the methods that have these flags.
    gap_examples: ClassVar = L1AdversarialSettings.gap_examples
    teacher_steps: ClassVar = RSTSettings.teacher_steps

    method_args: Annotated[
        str,
        Option(
            "The constructor's arguments, such as \"beta=2, mode='fast'\".", read=_checked_keywords
        ),
    ] = ""


METHOD_SETTINGS: dict[str, type[MethodSettings]] = {
    "ssdrl": SSDRLSettings,
    "fast_ssdrl": FastSSDRLSettings,
    "drl": DRLSettings,
    "pseudo_label": PseudoLabelSettings,
    "vat": VATSettings,
    "erm": MethodSettings,
    "l1_adversarial": L1AdversarialSettings,
    "sdp": SDPSettings,
    "ibp": IBPSettings,
    "trades": TRADESSettings,
    "rst": RSTSettings,
}


def settings_class(method: str) -> type[MethodSettings]:
    return METHOD_SETTINGS.get(method, OwnMethodSettings)


def read_method(text: str) -> str:
    if text in METHOD_SETTINGS:
        return text
    file, _, name = text.rpartition(":")
    if not file.endswith(".py") or not name.isidentifier():
        raise InputError(
            f"--method={text} is unknown. Choose from {', '.join(METHOD_SETTINGS)}, "
            "or name your own as my_file.py:MyMethod."
        )
    return f"{absolute(file)}:{name}"
