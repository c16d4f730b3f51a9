"""Downloads a backbone. Only JSON and safetensors are read, so nothing is run."""

import errno
import functools
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from core.errors import InputError
from core.extras import import_extra

DINOV2 = "dinov2"

_HARMLESS_ARGUMENTS = {"num_classes", "drop_rate", "drop_path_rate", "drop_block_rate"}
_OF_THE_DISK = {
    *(errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOSPC, errno.EDQUOT),
    *(errno.ENOENT, errno.ENOTDIR, errno.EEXIST),
}
_RESNETS = re.compile(r"(wide_)?resnet(18|34|50|101|152)(_2)?")


class Pretrained(NamedTuple):
    """Weights under PyTorch's names, and the mean and deviation of the pixels that they expect."""

    config: dict[str, Any]
    weights: dict[str, np.ndarray]
    mean: list[float]
    deviation: list[float]
    revision: str

    @property
    def is_dinov2(self) -> bool:
        return self.config.get("model_type") == DINOV2


@functools.cache
def download(name: str) -> Pretrained:
    """`name` may end in @revision. However a commit is named, its weights are held once."""
    revision = _fetch(name, "config.json").parent.name  # The hub's cache has a folder for each.
    return _at_commit(at_revision(name, revision))


@functools.cache
def _at_commit(name: str) -> Pretrained:
    config = _read(name, "config.json", _load_json)
    if config.get("model_type") == DINOV2:
        pixels = _read(name, "preprocessor_config.json", _load_json)
        scaling = pixels["image_mean"], pixels["image_std"]
    else:
        _check_resnet(name, config)
        scaling = config["pretrained_cfg"]["mean"], config["pretrained_cfg"]["std"]
    load = import_extra("safetensors.numpy", "backbones", name).load_file
    weights = _read(name, "model.safetensors", load)
    return Pretrained(config, weights, *scaling, name.partition("@")[2])


def _read(name: str, file: str, load: Callable[[Path], Any]) -> Any:
    path = _fetch(name, file)
    try:
        return load(path)
    except Exception as error:  # safetensors has a kind of its own.
        raise InputError(
            f"The cached {file} of {name} is cut off or damaged: {error}. Delete {path.resolve()}, "
            "and it is downloaded again."
        ) from None


def _load_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def at_revision(name: str, revision: str) -> str:
    return f"{name.partition('@')[0]}@{revision}"


def _check_resnet(name: str, config: dict[str, Any]) -> None:
    if changes := config.get("model_args", {}).keys() - _HARMLESS_ARGUMENTS:
        raise InputError(
            f"{name} changes its layers with model_args ({', '.join(sorted(changes))}), which "
            "robustlab does not build. Save it as a .keras file."
        )
    if not _RESNETS.fullmatch(config.get("architecture", "")):
        kind = config.get("architecture") or config.get("model_type", "of no known kind")
        raise InputError(
            f"{name} is {kind}. "
            "robustlab reads DINOv2, as in hf://facebook/dinov2-small, and timm's plain ResNets, "
            "as in hf://timm/resnet18.a1_in1k. Save any other backbone as a .keras file."
        )


def _fetch(name: str, file: str) -> Path:
    hub = import_extra("huggingface_hub", "backbones", name)
    repository, _, revision = name.partition("://")[2].partition("@")
    try:
        return Path(hub.hf_hub_download(repository, file, revision=revision or None))
    except hub.errors.GatedRepoError:
        raise InputError(
            f"{name} is gated. Accept its terms on its page at the hub, and set HF_TOKEN."
        ) from None
    except Exception as error:  # The hub's client raises its own kinds, httpx's and the OS's.
        if isinstance(error, OSError) and error.errno in _OF_THE_DISK:
            raise InputError(
                f"Cannot keep {file} of {name} in the hub's cache, {hub.constants.HF_HUB_CACHE}: "
                f"{error.strerror}. Mend that, or name another folder in HF_HOME."
            ) from None
        raise InputError(
            f"Cannot get {file} of {name} ({type(error).__name__}). Check the name, and that this "
            "machine reaches the Hugging Face hub."
        ) from None
