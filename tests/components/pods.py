"""What the Job controller and the kubelet would write about a Job's pods."""

import json

from uavseg_components.runtime.job_pods import INDEX_ANNOTATION


def ended(code, reason="Error", **more):
    return {"terminated": {"exitCode": code, "reason": reason, **more}}


def set_status(namespace, name, status):
    namespace.kubectl(
        "patch", name, "--subresource=status", "--type=merge", "-p", json.dumps({"status": status})
    )


def add_pod(namespace, job, index=0, spec=None, phase="Running", conditions=(), **container):
    """`container` holds fields of its one container's status."""
    name = f"{job}-{index}"
    metadata = {"name": name, "namespace": namespace.name, "labels": {"job-name": job}}
    metadata["annotations"] = {INDEX_ANNOTATION: str(index)}
    spec = {"containers": [{"name": "node", "image": "image"}]} | (spec or {})
    namespace.cluster.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    statuses = [{"name": spec["containers"][0]["name"], **container}] if container else []
    set_status(
        namespace, f"pod/{name}", {"phase": phase, "conditions": conditions, "containerStatuses": statuses}
    )


def add_warning(namespace, job, message):
    event = {"apiVersion": "v1", "kind": "Event", "metadata": {"name": job, "namespace": namespace.name}}
    about = {"kind": "Job", "name": job, "namespace": namespace.name}
    namespace.cluster.apply(event | {"involvedObject": about, "type": "Warning", "message": message})
