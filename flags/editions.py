"""What keeps a stored run's meaning while flags are added and defaults improve.

A flag's own default never changes, and that of a later flag is the behaviour from before it.
Better defaults come as a new edition, which only a new run without a recipe gets.
"""

from collections.abc import Mapping
from typing import Any

from flags.options import Flag

NEWEST_EDITION = 2

_ALWAYS_STORED = """
    dataset drop_columns fixed_columns categorical_columns method network pixel_scale new_head
    head_steps labels validation_labels stratify class_weights input_space clip shift flip steps
    batch_size optimizer learning_rate schedule weight_average keep batch_norm eval_norm
    eval_epsilon seed split_seed precision xla distribute report checkpoint_seconds
"""
_SOMETIMES_STORED = """
    unlabeled_dataset validation_dataset test_dataset data_dir image_size label_column decimal
    decay_steps validate_every unlabeled_batch_size warmup_steps weighting gamma target_radius kappa
    ascent_steps softmin_lambda warp label_tolerance chunk_size threshold epsilon power_iterations
    norm step_size ramp_steps l1 gap_examples beta teacher_steps sdp_weight sdp_loss sdp_rank
    method_args
"""
_FIRST_FLAGS = {*_ALWAYS_STORED.split(), *_SOMETIMES_STORED.split()}


def is_stored_run(values: Mapping[str, Any]) -> bool:
    """Whether these are a flags.cfg, in which a missing flag means that it did not exist yet."""
    return values.keys() >= set(_ALWAYS_STORED.split())


def without_idle_flags(values: Mapping[str, Any], flags: Mapping[str, Flag]) -> dict[str, Any]:
    """Less the later flags that change nothing, so that a run's hash outlasts their coming."""
    return {n: v for n, v in values.items() if n in _FIRST_FLAGS or v != flags[n].default}
