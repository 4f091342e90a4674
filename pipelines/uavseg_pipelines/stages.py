"""The stages that pipelines share."""

from typing import Any, NamedTuple

from kfp import dsl

from uavseg.settings import NONE
from uavseg_components.check import check
from uavseg_components.check_dataset import check_dataset
from uavseg_components.deploy import deploy
from uavseg_components.evaluate import evaluate
from uavseg_components.ingest import ingest
from uavseg_components.promote import promote
from uavseg_components.register import register
from uavseg_components.train import train
from uavseg_components.train_job import train_job
from uavseg_pipelines.placement import on_cpu, on_gpus, retried, trainer_nodes
from uavseg_pipelines.site import Site


class Outputs(NamedTuple):
    model: str
    miou: float
    scored_on: str
    run: str
    dataset: dsl.Dataset
    report: dsl.HTML


def checked(site: Site, **form: Any) -> dsl.PipelineTask:
    return on_cpu(site, check(**form, site=site.facts.model_dump_json())).set_caching_options(False)


def ingested(site: Site, source: str, classes: str, settings: str, revision: str) -> dsl.Dataset:
    task = ingest(source=source, revision=revision, classes=classes, settings=settings)
    return on_cpu(site, task).outputs["dataset"]


def _trained(site: Site, form: dsl.PipelineTask, data: dsl.Dataset) -> dsl.PipelineTask:
    inputs = {name: form.inputs[name] for name in ("preset", "settings")}
    inputs |= {"data": data, "revision": form.outputs["training_revision"]}
    gpus = form.outputs["training_gpus"]
    if site.trainer:
        nodes = trainer_nodes(site).model_dump_json()
        return retried(site, on_cpu(site, train_job(nodes=nodes, gpus=gpus, **inputs)))
    return retried(site, on_gpus(site, train, gpus, **inputs))


def _release(site: Site, form: dsl.PipelineTask, version: str, main: dsl.Dataset) -> None:
    release, gpus = form.inputs["release"], form.outputs["scoring_gpus"]
    with dsl.If(release != NONE, "promote"):
        inputs = {"protocol": form.inputs["protocol"], "settings": form.outputs["gate_settings"]}
        gate = on_gpus(site, promote, gpus, model=version, dataset=main, **inputs)
        gate.set_caching_options(False)
        with dsl.If(release == "deploy", "deploy"):
            task = deploy(model=version, settings=form.outputs["endpoint_settings"])
            on_cpu(site, task).set_caching_options(False).after(gate)


def train_to_release(site: Site, form: dsl.PipelineTask, data: dsl.Dataset, main: dsl.Dataset) -> Outputs:
    """`form` is the check step, whose inputs are the pipeline's parameters."""
    scoring = {"dataset": main, "protocol": form.inputs["protocol"]}
    training = _trained(site, form, data).after(on_cpu(site, check_dataset(**scoring))).outputs
    model = training["model"]
    scores = retried(
        site, on_gpus(site, evaluate, form.outputs["scoring_gpus"], model=model, **scoring), 2
    ).outputs
    task = register(model=model, evaluation=scores["evaluation"], name=form.inputs["model_name"])
    version = on_cpu(site, task).set_caching_options(False).output
    _release(site, form, version, main)
    return Outputs(version, scores["miou"], scores["scored_on"], training["run"], main, scores["report"])
