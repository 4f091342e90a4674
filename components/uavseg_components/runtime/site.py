"""The site file: an operator's facts about one cluster, which `uavseg compile` builds into the YAML."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, ByteSize, ConfigDict, Field, TypeAdapter, model_validator

from uavseg import __version__
from uavseg.data.pixel_cache import DEFAULT_GIGABYTES
from uavseg.errors import UserError
from uavseg.registry.links import MLFLOW_UI_VARIABLE, PIPELINES_UI_VARIABLE
from uavseg.settings import CREDENTIALS_IN_URL, NONE, validate
from uavseg.storage.documents import Record
from uavseg.storage.workspace import STORAGE_VARIABLE
from uavseg_serving.deploy.settings import SECRET_VARIABLE, DeploySettings, Name, Texts

# By name: the mount path and the medium. Loader workers die on a pod's tiny default /dev/shm.
VOLUMES = {"scratch": ("/tmp", None), "shared-memory": ("/dev/shm", "Memory")}
# The resources of a pod that only decides, waits or copies. The deploy step also runs its model on one tile.
LIGHT = {"requests": {"cpu": "100m", "memory": "256Mi"}, "limits": {"cpu": "1", "memory": "3Gi"}}
SIDECAR_KEY = "sidecar.istio.io/inject"
OLDEST_BACKEND = (2, 5)
CREDENTIALS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
ADDRESSES = {STORAGE_VARIABLE: "storage", "MLFLOW_TRACKING_URI": "mlflow", "AWS_ENDPOINT_URL": "s3_endpoint"}
PAGES = {MLFLOW_UI_VARIABLE: "mlflow_ui", PIPELINES_UI_VARIABLE: "pipelines_ui"}


def _version(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.split(".")[:2]))


def _supported(text: str) -> str:
    if _version(text) < OLDEST_BACKEND:
        raise ValueError('the oldest supported is 2.5. Put a version such as "2.20" in quotes')
    return text


class Section(Record):
    model_config = ConfigDict(coerce_numbers_to_str=True)


class Toleration(Section):
    key: str | None = Field(None, description="The taint's key.")
    operator: Literal["Equal", "Exists"] = Field("Equal", description="`Exists` matches any value.")
    value: str | None = Field(None, description="The taint's value.")
    effect: Literal["NoExecute", "NoSchedule", "PreferNoSchedule"] | None = Field(
        None, description="The taint's effect; by default, any."
    )


AffinityKey = Literal[
    "requiredDuringSchedulingIgnoredDuringExecution", "preferredDuringSchedulingIgnoredDuringExecution"
]
Cores = Annotated[str, Field(pattern=r"^\d+(m|\.\d+)?$", description="The number of cores for each pod.")]
Size = Annotated[str, Field(pattern=r"^\d+[MGT]i?$")]
Memory = Annotated[Size, Field(description="The memory for each pod, including /dev/shm.")]


class Pods(Section):
    """The size and place of one kind of step."""

    cpu: Cores = "2"
    memory: Memory = "8Gi"
    scratch: Size | None = Field(
        None, description="Local disk for downloads and the pixel cache, which takes at most half of it."
    )
    scratch_class: Name | None = Field(
        None,
        description="A StorageClass that gives each step its `scratch` as a volume, to which any user must "
        "be able to write.",
    )
    node_selector: Texts = Field({}, description="Labels that a node must have.")
    tolerations: tuple[Toleration, ...] = Field((), description="Taints that the pods tolerate.")
    affinity: dict[Literal["nodeAffinity"], dict[AffinityKey, Any]] = Field(
        {}, description="The pods' `nodeAffinity`, as Kubernetes writes it."
    )
    labels: Texts = Field({}, description="Labels of these pods alone.")
    annotations: Texts = Field({}, description="Annotations of these pods alone.")
    queue: Name | None = Field(None, description="The Kueue LocalQueue that admits the pods and TrainJobs.")
    priority_class: Name | None = Field(None, description="The pods' WorkloadPriorityClass in that queue.")
    timeout_seconds: int | None = Field(None, ge=1, description="How long each attempt at a step may run.")

    @model_validator(mode="after")
    def _refuse_idle_settings(self) -> Self:
        if self.scratch_class and not self.scratch:
            raise ValueError("scratch_class needs `scratch`, the volume's size")
        if self.priority_class and not self.queue:
            raise ValueError(
                "priority_class needs `queue`, as Kubeflow gives steps a priority only through Kueue"
            )
        return self


class GpuPods(Pods):
    cpu: Cores = "6"
    memory: Memory = "24Gi"


class TrainerSettings(Section):
    runtime: str = Field(
        "torch-distributed", description="The ClusterTrainingRuntime that the TrainJobs use."
    )
    most_nodes: int = Field(4, ge=1, description="The largest number of nodes that one run may ask for.")
    service_account: Name | None = Field(
        None, description="The training pods' service account. By default, it is that of the steps."
    )


Image = Literal["steps", "train", "serve", "serve-gpu"]
Digest = Annotated[str, Field(pattern="^sha256:[0-9a-f]{64}$")]
Url = Annotated[str, Field(pattern=r"^https?://\S+$")]
Page = Annotated[str, Field(pattern=r"^(https?://|/)[^\s#]*$")]
Version = Annotated[str, Field(pattern=r"^\d+\.\d+(\.\d+)?$"), AfterValidator(_supported)]


class Site(Section):
    """The whole site file."""

    backend: Version = Field("2.5", description="The version of Kubeflow Pipelines, in quotes.")
    registry: str | None = Field(
        None,
        pattern=r"^[\w.:-]+(/[\w.-]+)*$",
        description="The container registry and path of uavseg's images, such as registry.example.org/team.",
    )
    digests: dict[Image, Digest] = Field(
        {}, description="The digest to use for each image, in place of its version tag."
    )
    pull_secrets: tuple[str, ...] = Field((), description="Secrets that pull the images.")
    storage: str | None = Field(
        None,
        pattern=r"^s3://[^/\s]+(/\S*)?$",
        description="The s3:// prefix under which steps keep pixels and checkpoints.",
    )
    mlflow: Url | None = Field(None, description="The URL of the MLflow server, with its full service name.")
    mlflow_ui: Page | None = Field(
        None, description="Where a browser opens MLflow, for a run's link to its version. It may be a path."
    )
    pipelines_ui: Page | None = Field(
        None, description="Where a browser opens Kubeflow Pipelines, for a version's link to its run."
    )
    s3_endpoint: Url | None = Field(None, description="The URL of the object store, unless it is AWS.")
    secrets: dict[str, tuple[str, ...]] | None = Field(
        None,
        description="The Secrets that steps read, each with the keys that become environment variables. The "
        "default is the Secret `uavseg`, which also supplies `storage`, `mlflow` and `s3_endpoint` if "
        "this file gives none of them.",
    )
    environment: dict[str, str] = Field(
        {}, description="Further environment variables for every step. They must not hold secrets."
    )
    labels: Texts = Field({}, description="Labels of every step, TrainJob and endpoint.")
    annotations: Texts = Field({}, description="Annotations of every step, TrainJob and endpoint.")
    accelerator: str = Field(
        "nvidia.com/gpu",
        pattern=r"^[\w.-]+/[\w.-]+$",
        description="The name of the GPU resource in Kubernetes.",
    )
    gpus_per_node: int = Field(8, ge=1, description="The largest number of GPUs that one pod may ask for.")
    cpu_steps: Pods = Field(Pods(), description="The size and placement of the steps that need no GPU.")
    gpu_steps: GpuPods = Field(
        GpuPods(), description="The size and placement of the steps that train or score, and of TrainJobs."
    )
    retries: int = Field(20, ge=0, description="How many times a failed training is tried again.")
    trainer: TrainerSettings | None = Field(
        None, description="Use Kubeflow Trainer for trainings with more GPUs than one node has."
    )
    endpoint: dict[str, Any] = Field(
        {},
        description="The settings of `uavseg deploy` for this cluster's endpoints. A run's "
        "`release_settings` override them.",
    )

    @model_validator(mode="after")
    def _complete_and_without_secrets(self) -> Self:
        for name, value in (self.variables | self.endpoint).items():
            if (name in self.variables and SECRET_VARIABLE.search(name)) or CREDENTIALS_IN_URL.search(
                str(value)
            ):
                raise ValueError(f"{name} would put a secret in the YAML. List it under `secrets` instead.")
        validate(DeploySettings, self.endpoint)
        # Backend 2.5 ignores affinity, and gives all steps the labels and annotations of the first.
        for pods in () if self.backend_is_from(2, 14) else (self.cpu_steps, self.gpu_steps):
            for key in ("affinity", "labels", "annotations", "queue"):
                if getattr(pods, key):
                    raise ValueError(f"The steps' own `{key}` needs `backend` 2.14 or later.")
        known = {*self.variables, *(key for keys in self.secret_keys.values() for key in keys)}
        for name in (STORAGE_VARIABLE, "MLFLOW_TRACKING_URI"):
            if name not in known:
                raise ValueError(f"The site file needs `{ADDRESSES[name]}`, or {name} under `secrets`.")
        return self

    @property
    def variables(self) -> dict[str, str]:
        """The environment variables that are written into every step."""
        given = {name: value for name, key in (ADDRESSES | PAGES).items() if (value := getattr(self, key))}
        return self.environment | given

    def variables_for(self, pods: Pods) -> dict[str, str]:
        """Return `variables`, and a limit that keeps the pixel cache within these pods' scratch space."""
        if not pods.scratch:
            return self.variables
        half = TypeAdapter(ByteSize).validate_python(f"{pods.scratch}B") / 2
        gigabytes = min(DEFAULT_GIGABYTES, half / 1e9)
        return {"UAVSEG_CACHE_GB": f"{gigabytes:.3g}"} | self.variables

    def labels_for(self, pods: Pods) -> dict[str, str]:
        """Return the labels of a step or a TrainJob, with those by which Kueue admits it."""
        kueue = {"queue-name": pods.queue, "priority-class": pods.priority_class}
        return self.labels | pods.labels | {f"kueue.x-k8s.io/{key}": v for key, v in kueue.items() if v}

    @property
    def secret_keys(self) -> dict[str, tuple[str, ...]]:
        """The variables that come from Secrets. Without any address in this file, the addresses do too."""
        usual = CREDENTIALS if self.variables.keys() & ADDRESSES else (*CREDENTIALS, *ADDRESSES)
        return {"uavseg": usual} if self.secrets is None else self.secrets

    def endpoint_settings(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return the settings of `deploy`: the site's, with `given` on top."""
        chosen = {key: value for key, value in [*self.endpoint.items(), *given.items()] if value is not None}
        parsed = validate(DeploySettings, chosen)
        usual: dict[str, Any] = {"tracking_uri": self.mlflow, "pull_secrets": self.pull_secrets}
        usual["image"] = self.image("uavseg-serve-gpu" if parsed.gpus else "uavseg-serve")
        if parsed.gpus:
            nodes = {"node_selector", "tolerations", "affinity"}
            usual |= self.gpu_steps.model_dump(include=nodes, exclude_none=True)
            usual["accelerator"] = self.accelerator
        settings = {key: value for key, value in usual.items() if value} | chosen
        for key in ("labels", "annotations"):
            # Without its sidecar, an endpoint would admit every user of the gateway.
            shared = {name: value for name, value in getattr(self, key).items() if name != SIDECAR_KEY}
            if shared and chosen.get(key) != NONE:
                settings[key] = shared | getattr(parsed, key)
        return settings

    def spread_gpus(self, gpus: int) -> tuple[int, int]:
        """Return the number of nodes that a training takes, and the number of GPUs on each."""
        if gpus > (most := self.gpus_per_node * (self.trainer.most_nodes if self.trainer else 1)):
            raise UserError(
                f"gpus={gpus} is more than the site's {most}. Lower it, or raise `gpus_per_node` or "
                "`trainer.most_nodes` in the site file."
            )
        if gpus % (nodes := max(1, math.ceil(gpus / self.gpus_per_node))):
            raise UserError(
                f"gpus={gpus} does not divide among {nodes} nodes. Ask for {nodes * self.gpus_per_node}."
            )
        return nodes, gpus // nodes

    def spans_nodes(self, gpus: int) -> bool:
        """Return whether a training on this many GPUs needs a TrainJob."""
        return gpus > self.gpus_per_node

    def as_parameter(self) -> str:
        """Return the text of a step's `site` parameter."""
        return self.model_dump_json(exclude_unset=True)

    def for_backend(self, version: str | None) -> Self:
        """Return the site for the version that the cluster reports, or refuse one that is too old for it."""
        if version and _version(version) < _version(self.backend):
            raise UserError(
                f"The cluster has Kubeflow Pipelines {version}, and the YAML would need {self.backend}. "
                "Lower the site's `backend`; the oldest supported is 2.5."
            )
        known = version and "backend" not in self.model_fields_set
        return self.model_copy(update={"backend": version}) if known else self

    def backend_is_from(self, *version: int) -> bool:
        """Return whether the backend is this version or later."""
        return _version(self.backend) >= version

    def image(self, name: str) -> str:
        """Return the site's reference for an image such as `uavseg-train`, given with or without its tag."""
        name = name.partition(":")[0]
        digest = self.digests.get(name.removeprefix("uavseg-"))  # type: ignore[call-overload]
        prefix = f"{self.registry}/" if self.registry else ""
        return f"{prefix}{name}@{digest}" if digest else f"{prefix}{name}:{__version__}"
