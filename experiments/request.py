"""An experiment as it was asked for."""

from typing import Any, NamedTuple

from core.errors import InputError
from flags.data import check_paths
from flags.options import flags_of, values_for
from flags.parsing import Arguments
from flags.reproduction import OF_ONE_RUN, REPRODUCE_FLAGS, ReproduceConfig
from training.request import file_layers


class Request(NamedTuple):
    """`given` holds those flags of train.py that the user gave."""

    config: ReproduceConfig
    given: dict[str, Any]

    @classmethod
    def of(cls, arguments: Arguments) -> "Request":
        layers = (*(part for _, part in file_layers(arguments, REPRODUCE_FLAGS)), arguments.typed)
        named = {name: value for part in layers for name, value in part.items()}
        config = ReproduceConfig(**values_for(ReproduceConfig, named))
        for name in {"methods", "trials"} & arguments.typed.keys():
            if config.experiment != "compare":
                raise InputError(f"--{name} is for --experiment=compare.")
        others = *flags_of(ReproduceConfig), *OF_ONE_RUN
        check_paths(given := {name: value for name, value in named.items() if name not in others})
        return cls(config, given)
