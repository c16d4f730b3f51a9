"""Holds the backbones to their makers' implementations, and times DINOv2 beside PyTorch.

pip install timm transformers ".[backbones]"
python -m benchmarks.backbones            # or only some parts: dinov2 timing memory resnets
"""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from safetensors.numpy import load_file

from core.words import HUB
from data.dataset import Dataset, Stacked
from flags.data import BEST_BACKBONE
from models.networks.backbones.hub import Pretrained, download
from models.networks.backbones.network import backbone
from storage.features import Features

_SUGGEST = str(Path(__file__).parent.parent / "suggest.py")
_BASE = "facebook/dinov2-base"
_TIMED_IMAGES, _BATCH = 320, 16


def dinov2() -> None:
    """The published weights of two siblings, and random ones in the shape of the giant."""
    pretrained = download(BEST_BACKBONE)
    theirs = transformers.AutoModel.from_pretrained(BEST_BACKBONE.removeprefix(HUB))
    base = download(HUB + _BASE), transformers.AutoModel.from_pretrained(_BASE)
    config = transformers.Dinov2Config(
        hidden_size=96, num_hidden_layers=2, num_attention_heads=3, use_swiglu_ffn=True
    )
    gated = transformers.Dinov2Model(config)
    with tempfile.TemporaryDirectory() as folder:
        gated.save_pretrained(folder)
        weights = load_file(Path(folder, "model.safetensors"))
    like_giant = pretrained._replace(config=config.to_dict(), weights=weights)
    for name, ours, other, side in (
        ("dinov2-small", pretrained, theirs, 140),
        ("dinov2-small", pretrained, theirs, 224),
        ("dinov2-base", *base, 140),
        ("SwiGLU", like_giant, gated, 140),
    ):
        x = _images(4, side)
        tokens = _run(other, ours, x).last_hidden_state.numpy()
        expected = np.concatenate([tokens[:, 0], tokens[:, 1:].mean(axis=1)], axis=1)
        _compare(f"{name} at {side}", np.asarray(backbone(ours, x.shape[1:])(x)), expected)


def timing() -> None:
    """Ours includes writing the cache. Each has run one batch before."""
    pretrained = download(BEST_BACKBONE)
    theirs = transformers.AutoModel.from_pretrained(BEST_BACKBONE.removeprefix(HUB))
    x, rows = _images(_TIMED_IMAGES + _BATCH, 140), np.arange(_TIMED_IMAGES) + _BATCH
    dataset = Dataset(Stacked([x]), np.zeros(len(x), int), np.zeros(len(x), int), (), "")
    with tempfile.TemporaryDirectory() as cache:
        features = Features(BEST_BACKBONE, dataset, Path(cache))
        features.of(np.arange(_BATCH))
        _run(theirs, pretrained, x[:_BATCH])
        for name, work in {
            "PyTorch": lambda: [_run(theirs, pretrained, one) for one in np.split(x[rows], 20)],
            "robustlab": lambda: features.of(rows),
            "its cache": lambda: Features(BEST_BACKBONE, dataset, Path(cache)).of(rows),
        }.items():
            started = time.perf_counter()
            work()
            print(f"{name}: {len(rows) / (time.perf_counter() - started):,.0f} images a second")


def memory() -> None:
    """suggest.py on a folder of large photos, on ten times as many, and on those once more."""
    with tempfile.TemporaryDirectory() as home:
        for count in (100, 1000, 1000):
            (pool := Path(home, str(count))).mkdir(exist_ok=True)
            for number in range(count * (not any(pool.iterdir()))):
                colours = np.random.default_rng([count, number]).integers(256, size=(9, 9, 3))
                Image.fromarray(np.uint8(colours)).resize((400, 300)).save(pool / f"{number}.jpg")
            (pool / "labels.csv").unlink(missing_ok=True)
            words = [
                sys.executable,
                _SUGGEST,
                f"--dataset={pool}",
                f"--data_dir={home}",
                "--count=20",
            ]
            started, megabytes = time.perf_counter(), _peak_of(words)
            seconds = time.perf_counter() - started
            print(f"{count:,} photos: {seconds:.0f} s, and at most {megabytes:,.0f} MB")


def _peak_of(command: list[str]) -> float:
    """In MB. A child's ru_maxrss would start at this process's, which holds PyTorch."""
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    status, peaks = Path(f"/proc/{child.pid}/status"), []
    while child.poll() is None:
        peaks += re.findall(r"VmHWM:\s*(\d+)", status.read_text())
        time.sleep(0.05)
    assert not child.returncode
    return int(peaks[-1]) / 1024


def resnets() -> None:
    """Their logits under the pretrained ImageNet head."""
    import timm

    x = _images(4, 160)
    for name in ("timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"):
        pretrained, theirs = download(HUB + name), timm.create_model(f"hf_hub:{name}", True)
        features = np.asarray(backbone(pretrained, x.shape[1:])(x))
        ours = features @ pretrained.weights["fc.weight"].T + pretrained.weights["fc.bias"]
        _compare(name, ours, _run(theirs, pretrained, x).numpy())


def _images(count: int, side: int) -> np.ndarray:
    return np.random.default_rng(0).random((count, side, side, 3), np.float32)


def _run(model: Any, pretrained: Pretrained, x: np.ndarray) -> Any:
    scaled = ((x - pretrained.mean) / pretrained.deviation).astype(np.float32)
    with torch.inference_mode():
        return model.eval()(torch.tensor(scaled).permute(0, 3, 1, 2))


def _compare(name: str, ours: np.ndarray, theirs: np.ndarray) -> None:
    gap = np.abs(ours - theirs).max()
    print(f"{name}: the outputs differ by at most {gap:.1e}, and reach {np.abs(ours).max():.1f}")
    assert gap < 1e-3


if __name__ == "__main__":
    for part in (dinov2, timing, memory, resnets):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
