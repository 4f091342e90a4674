"""A double of the Kubeflow Pipelines API. It holds requests and replies to the models of kfp-server-api."""

import inspect
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from email import message_from_bytes
from functools import cache
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

import kfp_server_api
import yaml

TOKEN = "a-valid-token"
PARAMETER_TYPES = {"STRING": str, "BOOLEAN": bool, "NUMBER_INTEGER": int | float}
# Named as by backend/src/v2/compiler/argocompiler of 2.16.0, all of which the API lists as tasks.
ARGO_NODES = [
    "uavseg-single-x7k2p",
    "root-driver",
    "root",
    "train-driver",
    "train",
    "executor",
    "executor(0)",
]
ARGO_NODES += ["for-loop-2", "run-trial", "executor", "run-trial", "executor"]


@cache
def routes():
    """Each operation's method, path pattern, query and form keys, and reply type, read from the client."""
    found = []
    for module in vars(kfp_server_api.api).values():
        source = inspect.getsource(module) if inspect.ismodule(module) else ""
        for operation in source.split("    def ")[1:]:
            if call := re.search(
                r"call_api\(\s*'(.*)', '(\w+)'.*?response_type=('\w+'|None)", operation, re.S
            ):
                pattern = re.sub("{.*?}", "[^/]+", call[1])
                keys = re.findall(r"(?:query_params.append\(\(|local_var_files\[)'(\w+)'", operation)
                found.append((call[2].lower(), pattern, set(keys), call[3].strip("'")))
    return found


def validate(value, type_name):
    """Refuse unknown fields, wrong types and unknown enum values, as the API server's parser does."""
    if item := re.fullmatch(r"list\[(.*)\]", type_name):
        for each in value:
            validate(each, item[1])
    elif model := getattr(kfp_server_api.models, type_name, None):
        if hasattr(model, "allowable_values"):
            assert value in model.allowable_values
        else:
            types = {key: model.openapi_types[name] for name, key in model.attribute_map.items()}
            for key, each in value.items():
                validate(each, types[key])
    else:
        assert isinstance(value, {"str": str, "bool": bool, "int": int}.get(type_name, object))


def token_review(namespace):
    """Whether the real API server takes a token for the audience of Kubeflow Pipelines."""

    @cache
    def review(token):
        spec = {"token": token, "audiences": ["pipelines.kubeflow.org"]}
        body = json.dumps({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": spec})
        answer = token and namespace.cluster.kubectl("create", "-f", "-", "-o", "json", input=body)
        return bool(answer) and json.loads(answer)["status"].get("authenticated")

    return review


class Kubeflow:
    """A run goes through `states`, where a number is an HTTP error.

    By default it is multi-user, behind a gateway that takes TOKEN. `review` stands for a forwarded port: the
    health route is then open, and it judges the tokens of other routes, as backend/src/apiserver/auth does.
    With `execute`, a run calls that with the pipeline's short name and its parameters, and ends as it does.
    """

    def __init__(self, version="2.16.0", namespace="drones", review=None, execute=None):
        self.version, self.namespace, self.review = version, namespace, review
        self.stored = {"experiments": [], "pipelines": [], "pipeline_versions": [], "runs": []}
        self.states, self.violations, self.recurring = ["SUCCEEDED"], [], []
        self.execute, self.terminated = execute, []
        self._files, self._executions = {}, {}

    def answer(self, method, path, query, content_type, content):
        ((keys, reply_type),) = [
            rest for verb, pattern, *rest in routes() if verb == method and re.fullmatch(pattern, path)
        ]
        assert query.keys() <= keys, query
        body = {}
        if content and content_type == "application/json":
            # An operation that creates something takes the type that it returns.
            validate(body := json.loads(content), reply_type)
        elif content:
            (part,) = message_from_bytes(f"Content-Type: {content_type}\n\n".encode() + content).get_payload()
            assert part.get_param("name", header="content-disposition") in keys
            self.uploaded = part.get_payload(decode=True).decode()
        if path.endswith("/healthz"):
            # As frontend/server/handlers/healthz.ts answers.
            return {"multi_user": bool(self.namespace), "apiServerTagName": self.version}
        reply = self._reply(method, path.split("/")[3:], query, body)
        if isinstance(reply, dict):
            validate(reply, reply_type)
        return reply

    def _reply(self, method, path, query, body):
        kind = "pipeline_versions" if "version" in path[-1] else path[0]
        if kind in ("experiments", "pipelines") and (query | body).get("namespace") != self.namespace:
            return 403
        if kind == "recurringruns":
            return self._recur(method, path, query, body)
        if path[-1].endswith(":terminate"):
            self.terminated.append(path[-1].removesuffix(":terminate"))
            return {}
        if (method, kind) == ("post", "runs") and not self._admit_run(body):
            return 400
        if method == "post":
            made = body or {"display_name": query["name"], "pipeline_id": query["pipelineid"]}
            if "description" in query:
                made["description"] = query["description"]
            made_id = f"{kind}-{len(self.stored[kind])}"
            self.stored[kind].append(made | {f"{kind[:-1]}_id": made_id})
            if kind == "pipeline_versions":
                self._files[made_id] = self.uploaded
            if kind == "runs" and self.execute:
                self._start(made_id, body)
            return self.stored[kind][-1]
        if kind == "runs" and self.execute:
            execution = self._executions[path[1]]
            if not execution.done():
                return {"state": "RUNNING"}
            return {"state": "FAILED" if execution.exception() else "SUCCEEDED"}
        if kind == "runs":
            state = self.states.pop(0)
            tasks = [{"display_name": name, "state": state} for name in ARGO_NODES]
            return (
                state if isinstance(state, int) else {"state": state, "run_details": {"task_details": tasks}}
            )
        items = self.stored[kind]
        if kind == "pipeline_versions":
            items = [each for each in items if each["pipeline_id"] == path[1]]
        if query.get("sort_by") == "created_at desc":
            items = items[::-1]
        return _listing(kind, items, query)

    def _start(self, run_id, run):
        wanted = run["pipeline_version_reference"]["pipeline_id"]
        (name,) = [each["display_name"] for each in self.stored["pipelines"] if each["pipeline_id"] == wanted]
        arguments = name.removeprefix("uavseg-"), run["runtime_config"]["parameters"]
        self._executions[run_id] = ThreadPoolExecutor(1).submit(self.execute, *arguments)

    def _admit_run(self, run):
        """createRun, GetValidExperimentNamespacePair, fetchPipelineVersionFromPipelineSpec and
        validatePipelineJobInputs in backend/src/apiserver. The run is given the version that it gets."""
        experiments = {each["experiment_id"] for each in self.stored["experiments"]}
        if not run.get("display_name") or (self.namespace and run.get("experiment_id") not in experiments):
            return False
        reference = run["pipeline_version_reference"]
        versions = [
            each["pipeline_version_id"]
            for each in self.stored["pipeline_versions"]
            if each["pipeline_id"] == reference["pipeline_id"]
        ]
        if not versions or reference.setdefault("pipeline_version_id", versions[-1]) not in versions:
            return False
        spec = next(yaml.load_all(self._files[reference["pipeline_version_id"]], yaml.CSafeLoader))
        inputs, given = spec["root"]["inputDefinitions"]["parameters"], run["runtime_config"]["parameters"]
        required = {name for name, each in inputs.items() if not each.get("isOptional")}
        return required <= given.keys() <= inputs.keys() and all(
            isinstance(value, PARAMETER_TYPES[inputs[name]["parameterType"]]) for name, value in given.items()
        )

    def _recur(self, method, path, query, body):
        """toModelJob in backend/src/apiserver/server/api_converter.go, and robfig/cron 1.2."""
        if method == "get" and "experiment_id" not in query:
            if query.get("namespace") != self.namespace:
                return 403
            # A page may hold fewer items than were asked for.
            start = int(query.get("page_token", 0))
            page = [each | {"status": f"{each['mode']}D"} for each in self.recurring[start : start + 1]]
            more = {"next_page_token": str(start + 1)} if self.recurring[start + 1 :] else {}
            return _listing("recurringRuns", page, query) | more
        if method == "get":
            assert query["sort_by"] == "created_at desc"
            own = [each for each in self.recurring if each["experiment_id"] == query["experiment_id"]]
            return _listing("recurringRuns", own[::-1], query)
        if path[1:]:
            self.recurring[int(path[1].removesuffix(":disable"))]["mode"] = "DISABLE"
            return {}
        cron = body["trigger"]["cron_schedule"]["cron"]
        assert 1 <= int(body["max_concurrency"]) <= 10
        if not cron.startswith("@") and not (len(cron.split()) in (5, 6) and int(cron.split()[2]) < 24):
            return 400
        self.recurring.append(body | {"recurring_run_id": str(len(self.recurring))})
        return self.recurring[-1]


def _listing(key, items, query):
    # The SDK writes this field in camel case, which protobuf's parser takes too.
    wanted = json.loads(query.get("filter", "{}").replace("stringValue", "string_value"))
    for predicate in wanted.get("predicates", []):
        predicate["operation"] = {1: "EQUALS"}.get(predicate["operation"], predicate["operation"])
    validate(wanted, "V2beta1Filter")
    tests = wanted.get("predicates", [])
    found = [each for each in items if all(each[t["key"]] == t["string_value"] for t in tests)]
    return {key: found} if found else {}


@contextmanager
def kubeflow(**options):
    state = Kubeflow(**options)

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            url, content = urlsplit(self.path), self.rfile.read(int(self.headers["Content-Length"] or 0))
            token = (self.headers["Authorization"] or "").removeprefix("Bearer ")
            if not state.review and token != TOKEN:
                reply = 302
            elif state.review and not url.path.endswith("/healthz") and not state.review(token):
                reply = 401
            elif not url.path.startswith("/pipeline/"):
                reply = 404
            else:
                request = self.command.lower(), url.path.removeprefix("/pipeline"), dict(parse_qsl(url.query))
                try:
                    reply = state.answer(*request, self.headers["Content-Type"], content)
                except Exception as error:
                    state.violations.append(error)
                    reply = 400
            self.send_response(reply if isinstance(reply, int) else 200)
            self.send_header("Location", "/dex/auth")
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        do_GET = do_POST = respond

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        state.host = f"http://127.0.0.1:{server.server_port}/pipeline"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield state
        finally:
            server.shutdown()
    assert not state.violations, state.violations
