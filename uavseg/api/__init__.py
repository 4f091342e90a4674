"""One plain function per command. Each imports only what it needs, so none needs every extra."""

from uavseg.api.datasets import ingest, pair
from uavseg.api.evaluation import evaluate
from uavseg.api.prediction import load_model, model_folder, predict
from uavseg.api.registry import history, promote, register, rollback
from uavseg.api.training import export, presets, train

__all__ = [
    "evaluate",
    "export",
    "history",
    "ingest",
    "load_model",
    "model_folder",
    "pair",
    "predict",
    "presets",
    "promote",
    "register",
    "rollback",
    "train",
]
