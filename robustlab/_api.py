"""The public names."""

from core.errors import InputError, RunStopped
from data.augment import Augmentation
from data.streams import batches
from evaluation.array_attacks import (
    apgd,
    fgsm,
    linear_attack,
    pgd,
    pgm,
    square_attack,
    strong_attack,
    wasserstein_attack,
)
from evaluation.array_proofs import (
    adversarial_complexity_floor,
    adversarial_losses,
    certify,
    linear_margin_bound,
    sdp_margin_bound,
    spectral_complexity_bound,
    ssdrl_bound,
    wasserstein_bound,
    worst_ramp_losses,
)
from evaluation.evaluate import evaluate
from evaluation.prediction import predict
from evaluation.report.report import Report
from losses.classification import cross_entropy, kl_divergence, margin, ramp_loss
from losses.softmin import softmin
from losses.transport import transport_cost
from models.ball_adversary import BallAdversary
from models.base.method import Method
from models.base.run import Run
from models.base.step import Step
from models.drl import DRL
from models.erm import ERM
from models.fast_ssdrl import FastSSDRL
from models.ibp import IBP
from models.l1_adversarial import L1Adversarial
from models.networks.built_in import build_network
from models.networks.lipschitz.layers import RotatedMaxMin, as_stock
from models.networks.lipschitz.orthonormal import Orthonormal
from models.networks.ramps.network import ramps_network
from models.pseudo_label import PseudoLabel
from models.rst import RST
from models.sdp import SDP
from models.ssdrl import SSDRL
from models.trades import TRADES
from models.vat import VAT
from theory.bound import Bound
from theory.rademacher import Complexities, linear_complexities
from theory.supervision import (
    least_safe_lambda,
    minimum_supervision_ratio,
    monge_complexity,
    rho_lambda,
)
from theory.wasserstein import WassersteinBound
from training.command import train
from training.estimator import RobustClassifier
from training.tuning.hypermodel import HyperModel
from training.tuning.search import tune

__all__ = [
    "DRL",
    "ERM",
    "IBP",
    "RST",
    "SDP",
    "SSDRL",
    "TRADES",
    "VAT",
    "Augmentation",
    "BallAdversary",
    "Bound",
    "Complexities",
    "FastSSDRL",
    "HyperModel",
    "InputError",
    "L1Adversarial",
    "Method",
    "Orthonormal",
    "PseudoLabel",
    "Report",
    "RobustClassifier",
    "RotatedMaxMin",
    "Run",
    "RunStopped",
    "Step",
    "WassersteinBound",
    "adversarial_complexity_floor",
    "adversarial_losses",
    "apgd",
    "as_stock",
    "batches",
    "build_network",
    "certify",
    "cross_entropy",
    "evaluate",
    "fgsm",
    "kl_divergence",
    "least_safe_lambda",
    "linear_attack",
    "linear_complexities",
    "linear_margin_bound",
    "margin",
    "minimum_supervision_ratio",
    "monge_complexity",
    "pgd",
    "pgm",
    "predict",
    "ramp_loss",
    "ramps_network",
    "rho_lambda",
    "sdp_margin_bound",
    "softmin",
    "spectral_complexity_bound",
    "square_attack",
    "ssdrl_bound",
    "strong_attack",
    "train",
    "transport_cost",
    "tune",
    "wasserstein_attack",
    "wasserstein_bound",
    "worst_ramp_losses",
]
