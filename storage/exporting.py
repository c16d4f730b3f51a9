"""Writes a finished model into its run folder."""

import shutil

import keras

from core.atomic import PARTIAL
from data.images.enlargement import grey_level_in
from data.spaces import InputSpace
from models.export import export_saved_model
from models.networks.lipschitz.layers import as_stock
from storage.model_card import ModelCard
from storage.run_folder import RunFolder
from threat.threat import Threat


def export_model(
    folder: RunFolder, network: keras.Model, space: InputSpace, threat: Threat, card: ModelCard
) -> None:
    """Each form appears whole or not at all."""
    network = as_stock(network)
    model = space.in_front_of(network)
    save_model(folder, model, card)
    saved_model = folder.path / f"saved_model{PARTIAL}"
    level = grey_level_in(space.name, space.deviation)
    export_saved_model(model, saved_model, threat, card.class_names, card.columns, network, level)
    card.write_into(saved_model)
    shutil.rmtree(folder.saved_model, ignore_errors=True)
    saved_model.replace(folder.saved_model)


def save_model(folder: RunFolder, model: keras.Model, card: ModelCard) -> None:
    file = folder.path / f"model{PARTIAL}.keras"
    model.save(file)
    card.write_into(file)
    file.replace(folder.model_file)
