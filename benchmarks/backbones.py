"""Holds the backbones' logits to timm's, under the pretrained ImageNet head.

pip install timm ".[backbones]"
python -m benchmarks.backbones
"""

import numpy as np
import timm
import torch

from models.backbones import download, resnet


def main() -> None:
    x = np.random.default_rng(0).random((4, 160, 160, 3), np.float32)
    for name in ("timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"):
        pretrained, theirs = download(f"hf://{name}"), timm.create_model(f"hf_hub:{name}", True)
        features = np.asarray(resnet(pretrained, x.shape[1:])(x))
        ours = features @ pretrained.weights["fc.weight"].T + pretrained.weights["fc.bias"]
        scaled = ((x - pretrained.mean) / pretrained.deviation).astype(np.float32)
        with torch.no_grad():
            gap = np.abs(
                theirs.eval()(torch.tensor(scaled).permute(0, 3, 1, 2)).numpy() - ours
            ).max()
        print(f"{name}: the logits differ by at most {gap:.1e}, and reach {np.abs(ours).max():.1f}")
        assert gap < 1e-3


if __name__ == "__main__":
    main()
