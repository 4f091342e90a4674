"""The tasks that the training pipelines share."""

from collections.abc import Mapping
from functools import partial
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
from uavseg_components.runtime.site import Site
from uavseg_components.summarise import summarise
from uavseg_components.train import train
from uavseg_components.train_job import train_job
from uavseg_pipelines.placement import light, on_cpu, on_gpus, retried, when


class Outputs(NamedTuple):
    """The outputs of every training pipeline."""

    model: str
    miou: float
    scored_on: str
    summary: str
    run: str
    dataset: dsl.Dataset
    report: dsl.HTML


def extend_outputs(**more: type) -> Any:
    """Return the type of a pipeline's outputs that has these fields after those of `Outputs`."""
    return NamedTuple("Outputs", [*Outputs.__annotations__.items(), *more.items()])


class Stages:
    """Adds tasks to the pipeline that is being defined, starting with `check` and the main dataset's ingest.

    `parameters` are the pipeline function's `locals()`, of which the check task takes those that it knows.
    """

    def __init__(self, site: Site, parameters: Mapping[str, Any]) -> None:
        self.site = site
        self.inputs = {name: parameters[name] for name in check.component_spec.inputs if name in parameters}
        task = check(**self.inputs | {"site": site.as_parameter()})
        self.checked = on_cpu(site, task).set_caching_options(False).outputs
        self.dataset = self.add_ingest_task("source", "revision", "main_ingest", "ingest_settings")

    def add_ingest_task(self, source: str, revision: str, settings: str, parameter: str) -> dsl.Dataset:
        """Ingest a source. The arguments name an input of the check task, two outputs, and an input."""
        outputs = {"revision": self.checked[revision], "settings": self.checked[settings]}
        task = ingest(source=self.inputs[source], parameter=parameter, **outputs)
        return on_cpu(self.site, task).outputs["dataset"]

    def add_train_task(self, data: dsl.Dataset) -> dsl.PipelineTask:
        """Train on a dataset or a pairing, once a CPU step has found that it fits the run."""
        settings, revision = self.checked["training_settings"], self.checked["training_revision"]
        given = {key: self.inputs[key] for key in ("protocol", "preset", "baseline") if key in self.inputs}
        fits = check_dataset(dataset=data, settings=settings, revision=revision, **given)
        self._data_check = on_cpu(self.site, fits)
        return self._train("training_gpus", data=data, settings=settings)

    def add_baseline_tasks(self, paired: dsl.PipelineTask) -> dsl.PipelineTask:
        """Train on the main dataset alone with the paired run's settings, and choose between the two."""
        settings, wanted = paired.outputs["settings_used"], self.inputs["baseline"]
        unpaired = self._train("baseline_gpus", data=self.dataset, settings=settings, wanted=wanted)
        runs = {"paired": paired.outputs["run"], "unpaired": unpaired.outputs["run"]}
        return self.add_scoring_task(choose_model, "choosing_gpus", **runs)

    def add_scoring_task(self, component: Any, gpus: str = "scoring_gpus", **inputs: Any) -> dsl.PipelineTask:
        """Run a component that scores on the main dataset. `gpus` names an output of the check task."""
        inputs |= {"dataset": self.dataset, "protocol": self.inputs["protocol"]}
        return retried(self.site, on_gpus(self.site, component, self.checked[gpus], **inputs), 2)

    def add_release_tasks(self, training: dsl.PipelineTask, selection: str = NONE) -> Outputs:
        """Score and register the `model` of `training`, then promote and deploy it as `release` says."""
        site, release, model = self.site, self.inputs["release"], training.outputs["model"]
        scores, name = self.add_scoring_task(evaluate, model=model).outputs, self.inputs["model_name"]
        task = register(model=model, evaluation=scores["evaluation"], name=name, selection=selection)
        version = on_cpu(site, task).set_caching_options(False).output
        # No task can wait for a condition, and the UI never shows the end of a group that holds another. So
        # each kind of release is one flat group, which ends with its own summary.
        sum_up = partial(summarise, model=version, scores=scores["summary"])
        with when(site, release == "deploy", "deploy"):
            gate = self._promote(version)
            task = deploy(model=version, settings=self.checked["endpoint_settings"])
            endpoint = light(site, task).set_caching_options(False).after(gate).outputs
            light(site, sum_up(verdict=gate.outputs["verdict"], **endpoint))
        with when(site, release == "promote", "promote"):
            light(site, sum_up(verdict=self._promote(version).outputs["verdict"]))
        with when(site, release == NONE, "register only"):
            light(site, sum_up())
        shown = {name: scores[name] for name in ("miou", "scored_on", "summary", "report")}
        return Outputs(model=version, run=training.outputs["run"], dataset=self.dataset, **shown)

    def _promote(self, version: Any) -> dsl.PipelineTask:
        inputs = {"model": version, "dataset": self.dataset, "protocol": self.inputs["protocol"]}
        inputs["settings"] = self.checked["gate_settings"]
        return on_gpus(self.site, promote, self.checked["scoring_gpus"], **inputs).set_caching_options(False)

    def _train(self, gpus: str, wanted: str = "true", **inputs: Any) -> dsl.PipelineTask:
        site, count = self.site, self.checked[gpus]
        inputs |= {"preset": self.inputs["preset"], "revision": self.checked["training_revision"]}
        if site.trainer:
            # The count is known only at run time, and older backends pass no output out of a condition.
            job = retried(site, light(site, train_job(site=site.as_parameter(), gpus=count, **inputs)))
            job.after(self._data_check)
            count, inputs["trained"] = job.outputs["step_gpus"], job.outputs["run"]
        return retried(site, on_gpus(site, train, count, wanted=wanted, **inputs)).after(self._data_check)
