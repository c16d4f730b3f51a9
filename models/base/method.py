"""The base class of every method."""

import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, Self

import keras
import tensorflow as tf

from attacks.layer_swaps import all_layers
from core.errors import InputError
from core.facts import Facts
from models.base.facts import facts_of_arrays, facts_of_network
from models.base.fitted_threat import FittedThreat
from models.base.fitting import AsInARun, checked_arrays, from_arrays, from_stream, prepare
from models.base.input_checks import explaining_bad_batches
from models.base.optimizers import OPTIMIZERS
from models.base.stepping import Stepping
from models.base.validating import RobustValidation
from models.export import export_saved_model
from threat.norms import L2
from threat.threat import Threat

_CONFIG_VERSION = 2
_FIT_ARGUMENTS = tuple(inspect.signature(keras.Model.fit).parameters)[3:]


class Method(Stepping):
    """A way to train `network`, which is any Keras model from inputs to logits.

    A subclass writes `train_step` between `begin_step` and `finish_step`. A batch is `(x, y)`
    or `(x, y, sample_weight)`, and `y == -1` marks an unlabelled row.

    An argument that is None gets the default that train.py would choose for the same data. From
    the first step on, the attribute of that name holds it.

    Args:
        network: the model to train. It stays a plain Keras model.
        bounds: `(low, high)` of the inputs, as numbers or arrays; None for no limits.
        fixed_features: a mask over one input's features that no adversary may move.
        target: the number of the class that the attacker wants. Its own rows are not attacked.
        eval_norm, eval_epsilon: the threat that the model is judged by, and trains toward.
        batch_norm: which statistics a pass uses: "clean", "standard", "per_pass" or "frozen".
        labeled_share: weighs the labelled mean by this and the unlabelled mean by the rest,
            as Najafi et al. write their objective. None weighs both by 1, as their code does.
        warmup_steps: the first steps, in which the unlabelled mean has no weight.
        augment: the strength of random changes to each batch; 1 is usual. Images are warped and
            recoloured, series of (time, channels) are delayed, and they and tables get noise.
        seed: decides batches, dropout masks and noise. By default it follows
            `keras.utils.set_random_seed`.

    Example:
        class Plain(robustlab.Method):
            def train_step(self, data):
                with self.begin_step(data) as step:
                    losses = robustlab.cross_entropy(step.clean_logits, step.labels)
                    step.add_loss("labeled_loss", losses, "labeled")
                return self.finish_step(step)

        Plain(network).fit(x, y, epochs=1)
    """

    migrate: ClassVar[Callable[[Any, dict[str, Any]], Any]]
    """Makes a method from a config of an older format. `storage.opening` sets it."""

    validator: ClassVar[Any]
    """The class that attacks validation rows. `evaluation.validation` sets it."""

    def __init_subclass__(cls, **options: Any) -> None:
        """So that `help` shows every argument, and not only the subclass's own."""
        super().__init_subclass__(**options)
        if cls.__doc__ and cls.__module__.partition(".")[0] == __name__.partition(".")[0]:
            parents = (cls.__mro__[1].__doc__ or "").partition("    Example:")[0]
            inherited = parents.partition("    Args:\n")[2].rstrip()
            own, title, example = cls.__doc__.partition("    Example:")
            start = "" if "Args:" in own else "\n    Args:\n"
            cls.__doc__ = f"{own.rstrip()}\n{start}{inherited}\n\n{title}{example}"

    def __new__(cls, *args: Any, **kwargs: Any) -> "Method":
        method = super().__new__(cls, *args, **kwargs)
        # A closure, because Keras would track a dict of arguments as part of the model.
        vars(method)["_arguments"] = lambda: {"args": args, "kwargs": kwargs}
        return method

    def compile(
        self, optimizer: Any = None, loss: Any = None, metrics: Any = None, **kwargs: Any
    ) -> None:
        """As in Keras, without a loss. Metrics see the clean logits of the labelled rows.

        Without an optimizer, `fit` has train.py's, with its schedule and its average of weights.
        """
        if loss is not None:
            raise InputError(f"{type(self).__name__} has its own loss: compile it without one.")
        self._has_usual_optimizer = optimizer is None
        if optimizer is None:
            usual = self.choices(facts_of_network(self.network)).values
            optimizer = OPTIMIZERS[usual["optimizer"]](usual["learning_rate"])
        optimizer = keras.optimizers.get(optimizer)
        is_half = any(layer.compute_dtype == "float16" for layer in all_layers(self.network))
        if is_half and not isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
            optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
        # Only weighted metrics can leave the unlabelled rows out.
        weighted = [*(metrics or ()), *(kwargs.pop("weighted_metrics", None) or ())]
        super().compile(optimizer, weighted_metrics=weighted or None, **kwargs)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.built:
            self.optimizer.build(self.trainable_weights)

    def fit(self, x: Any = None, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        """As in Keras. On arrays, what is not given is as in train.py: batches and steps too.

        With validation data the logs also hold `val_robust_error`, from a short attack, and for a
        model that has a bound `val_certified_error`. Callbacks and Keras Tuner can select on them.
        """
        named = dict(zip(_FIT_ARGUMENTS, args, strict=False)) | kwargs
        options = {name: value for name, value in named.items() if value is not None}
        own = options.get("callbacks", [])
        options["callbacks"] = tf.nest.flatten(getattr(own, "callbacks", own))
        if not self.compiled:
            self.compile()
        fitting = from_stream(self, x, options) if y is None else from_arrays(self, x, y, options)
        stream, choices, last_step, batch_rows = fitting
        if options.get("validation_data") is not None:
            options["callbacks"].insert(0, RobustValidation(options, batch_rows))
        if self._has_usual_optimizer and last_step:
            first_step = options.get("initial_epoch", 0) * last_step // options.get("epochs", 1)
            if not 0 < self._scheduled_steps <= first_step:
                first_step = 0  # This call takes up a schedule that was cut off.
            options["callbacks"].insert(0, AsInARun(choices, range(first_step, last_step)))
            self._scheduled_steps = last_step
        with explaining_bad_batches():
            return super().fit(stream, **options)

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        """As in Keras, on the labelled rows."""
        logs = super().evaluate(*args, **kwargs)
        if not float(self._loss_tracker.count):
            raise InputError("No row of the validation or test data has a label: all are -1.")
        return logs

    def train_on_batch(self, x: Any, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        x, y = checked_arrays(self, x, y)
        if not self._has_defaults:
            prepare(self, facts_of_arrays(Facts(is_single_step=True), x, y), x)
        return super().train_on_batch(x, y, *args, **kwargs)

    def export(
        self, filepath: str | os.PathLike[str], format: str = "tf_saved_model", **kwargs: Any
    ) -> None:
        """Exports the bare network, with the outputs that docs/guides/serving.md lists."""
        if format == "tf_saved_model":
            fitted = self.fitted_threat()
            threat = fitted.threat if fitted else Threat(L2, 0.0, self.box)
            export_saved_model(self.network, filepath, threat)
            FittedThreat.remove_from(Path(filepath))
            if fitted:
                fitted.write_into(Path(filepath))
        else:
            self.network.export(filepath, format, **kwargs)

    def get_config(self) -> dict[str, Any]:
        """The arguments that were passed, and the value of each setting, passed or not."""
        remembered = {"_objective": self._objective}
        config = {"format_version": _CONFIG_VERSION, "settings": self._settings() | remembered}
        return keras.saving.serialize_keras_object(self._arguments() | config)

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        if config.get("format_version", 1) < _CONFIG_VERSION:
            with keras.saving.custom_object_scope(custom_objects or {}):
                return cls.migrate(cls, config)
        arguments = keras.saving.deserialize_keras_object(config, custom_objects)
        for part in (*arguments["args"], *arguments["kwargs"].values()):
            # Keras leaves a Sequential unbuilt here, and some methods read their network at once.
            if isinstance(part, keras.Sequential) and hasattr(part._layers[0], "batch_shape"):
                part.build(part._layers[0].batch_shape)
        method = cls(*arguments["args"], **arguments["kwargs"])
        for name, value in arguments["settings"].items():
            setattr(method, name, value)
        return method
