"""Writes a finished model into its run folder."""

import shutil

import keras

from core.atomic import PARTIAL
from models.export import export_saved_model
from storage.model_card import ModelCard
from storage.run_folder import RunFolder


def export_model(folder: RunFolder, model: keras.Model, card: ModelCard) -> None:
    """Each form appears whole or not at all."""
    file = folder.path / f"model{PARTIAL}.keras"
    model.save(file)
    card.write_into(file)
    file.replace(folder.model_file)

    saved_model = folder.path / f"saved_model{PARTIAL}"
    export_saved_model(model, saved_model, card.class_names, card.columns)
    card.write_into(saved_model)
    shutil.rmtree(folder.saved_model, ignore_errors=True)
    saved_model.replace(folder.saved_model)
