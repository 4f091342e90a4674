"""The Python API: one function for each command that works on data and models.

A user's mistake raises `uavseg.errors.UserError`. Progress goes to `logging`, and
`uavseg.logging.configure_logging()` prints it as the command line does. Each function imports only what it
needs, so none needs every extra. `uavseg_serving.api` and `uavseg_pipelines.api` have the other commands.
"""

from uavseg.api.datasets import ingest
from uavseg.api.evaluation import compare, evaluate
from uavseg.api.exporting import export
from uavseg.api.labelling import pack
from uavseg.api.prediction import load_model, predict
from uavseg.api.registry import history, promote, register, rollback
from uavseg.api.survey import assess, sample, suggest
from uavseg.api.training import pair, presets, train
from uavseg.model_uri import model_folder

__all__ = [
    "assess",
    "compare",
    "evaluate",
    "export",
    "history",
    "ingest",
    "load_model",
    "model_folder",
    "pack",
    "pair",
    "predict",
    "presets",
    "promote",
    "register",
    "rollback",
    "sample",
    "suggest",
    "train",
]
