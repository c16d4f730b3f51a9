"""The public names. Each is a promise to users: it keeps working in every later release."""

from data.streams import batches
from evaluation.entry import evaluate
from evaluation.functions import (
    apgd,
    fgsm,
    linear_attack,
    pgd,
    pgm,
    square_attack,
    strong_attack,
    wasserstein_attack,
)
from evaluation.report import Report
from flags.console import RunStopped
from flags.errors import InputError
from losses.classification import cross_entropy, kl_divergence, margin
from losses.softmin import softmin
from losses.transport import transport_cost
from models.drl import DRL
from models.erm import ERM
from models.fast_ssdrl import FastSSDRL
from models.method import Method
from models.networks import build_network
from models.pseudo_label import PseudoLabel
from models.ssdrl import SSDRL
from models.step import Step
from models.vat import VAT
from training.run import train

__all__ = [
    "DRL",
    "ERM",
    "SSDRL",
    "VAT",
    "FastSSDRL",
    "InputError",
    "Method",
    "PseudoLabel",
    "Report",
    "RunStopped",
    "Step",
    "apgd",
    "batches",
    "build_network",
    "cross_entropy",
    "evaluate",
    "fgsm",
    "kl_divergence",
    "linear_attack",
    "margin",
    "pgd",
    "pgm",
    "softmin",
    "square_attack",
    "strong_attack",
    "train",
    "transport_cost",
    "wasserstein_attack",
]
