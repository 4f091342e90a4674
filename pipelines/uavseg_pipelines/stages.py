"""The stages that pipelines share."""

from typing import Any, NamedTuple

from kfp import dsl

from uavseg.settings import NONE
from uavseg_components.check import check
from uavseg_components.check_dataset import check_dataset
from uavseg_components.choose_model import choose_model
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


def add_check_task(site: Site, **form: Any) -> dsl.PipelineTask:
    return on_cpu(site, check(**form, site=site.facts.model_dump_json())).set_caching_options(False)


def add_ingest_task(site: Site, source: str, classes: str, settings: str, revision: str) -> dsl.Dataset:
    task = ingest(source=source, revision=revision, classes=classes, settings=settings)
    return on_cpu(site, task).outputs["dataset"]


def _training(site: Site, form: dsl.PipelineTask, gpus: Any, **inputs: Any) -> dsl.PipelineTask:
    inputs |= {"preset": form.inputs["preset"], "revision": form.outputs["training_revision"]}
    if site.trainer:
        nodes = trainer_nodes(site).model_dump_json()
        return retried(site, on_cpu(site, train_job(nodes=nodes, gpus=gpus, **inputs)))
    return retried(site, on_gpus(site, train, gpus, **inputs))


def add_train_task(
    site: Site, form: dsl.PipelineTask, data: dsl.Dataset, main: dsl.Dataset
) -> dsl.PipelineTask:
    """`form` is the check step, whose inputs are the pipeline's parameters."""
    settings, revision = form.outputs["training_settings"], form.outputs["training_revision"]
    given = {name: form.inputs[name] for name in ("protocol", "preset", "baseline") if name in form.inputs}
    fits = on_cpu(site, check_dataset(dataset=main, settings=settings, revision=revision, **given))
    return _training(site, form, form.outputs["training_gpus"], data=data, settings=settings).after(fits)


def scoring(
    site: Site,
    form: dsl.PipelineTask,
    component: Any,
    main: dsl.Dataset,
    gpus: str = "scoring_gpus",
    **inputs: Any,
) -> dsl.PipelineTask:
    """`gpus` names an output of the check step."""
    task = on_gpus(
        site, component, form.outputs[gpus], dataset=main, protocol=form.inputs["protocol"], **inputs
    )
    return retried(site, task, 2)


def better_of_baseline_and(
    site: Site, form: dsl.PipelineTask, paired: dsl.PipelineTask, main: dsl.Dataset
) -> dsl.PipelineTask:
    """The baseline comes second, to take the steps, crop and batch that were chosen for the pairing."""
    inputs = {"data": main, "settings": paired.outputs["settings_used"], "wanted": form.inputs["baseline"]}
    unpaired = _training(site, form, form.outputs["baseline_gpus"], **inputs)
    runs = {"paired": paired.outputs["run"], "unpaired": unpaired.outputs["run"]}
    return scoring(site, form, choose_model, main, "choosing_gpus", **runs)


def _release(site: Site, form: dsl.PipelineTask, version: str, main: dsl.Dataset) -> None:
    release, gpus = form.inputs["release"], form.outputs["scoring_gpus"]
    with dsl.If(release != NONE, "promote"):
        inputs = {"protocol": form.inputs["protocol"], "settings": form.outputs["gate_settings"]}
        gate = on_gpus(site, promote, gpus, model=version, dataset=main, **inputs)
        gate.set_caching_options(False)
        with dsl.If(release == "deploy", "deploy"):
            task = deploy(model=version, settings=form.outputs["endpoint_settings"])
            on_cpu(site, task).set_caching_options(False).after(gate)


def add_release_tasks(
    site: Site, form: dsl.PipelineTask, training: dsl.PipelineTask, main: dsl.Dataset, selection: str = NONE
) -> Outputs:
    """Score and register the `model` of `training`, then promote and deploy it as the form says."""
    model, run = training.outputs["model"], training.outputs["run"]
    scores = scoring(site, form, evaluate, main, model=model).outputs
    name = form.inputs["model_name"]
    task = register(model=model, evaluation=scores["evaluation"], name=name, selection=selection)
    version = on_cpu(site, task).set_caching_options(False).output
    _release(site, form, version, main)
    return Outputs(version, scores["miou"], scores["scored_on"], run, main, scores["report"])
