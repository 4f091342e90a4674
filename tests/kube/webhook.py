"""An admission webhook that the API server really calls, with Python functions as its rules."""

import base64
import json
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

GROUPS = ["serving.kserve.io", "serving.knative.dev", "trainer.kubeflow.org"]


class Denied(Exception):
    """Raised by a rule, with the message that the real webhook gives."""


def _review(rules, request):
    new = request["object"]
    try:
        if rule := rules.get((request.get("namespace"), request["kind"]["kind"])):
            rule(new, request.get("oldObject"))
    except Denied as denial:
        return {"allowed": False, "status": {"code": 403, "message": str(denial)}}
    patch = json.dumps([{"op": "add", "path": f"/{key}", "value": new[key]} for key in ("metadata", "spec")])
    return {"allowed": True, "patchType": "JSONPatch", "patch": base64.b64encode(patch.encode()).decode()}


@contextmanager
def admission_webhook(rules, certificate, key):
    """Serve `rules`, which maps (namespace, kind) to a function. Yields the configuration to apply."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["content-length"])))
            request = review.pop("request")
            body = json.dumps(review | {"response": _review(rules, request) | {"uid": request["uid"]}})
            self.send_response(200)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *_):
            pass

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        webhook = {
            "name": "doubles.uavseg.test",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": 30,
            "clientConfig": {
                "url": f"https://127.0.0.1:{server.server_port}",
                "caBundle": base64.b64encode(certificate.read_bytes()).decode(),
            },
            "rules": [
                {
                    "apiGroups": GROUPS,
                    "apiVersions": ["*"],
                    "operations": ["CREATE", "UPDATE"],
                    "resources": ["*"],
                }
            ],
        }
        try:
            yield {
                "apiVersion": "admissionregistration.k8s.io/v1",
                "kind": "MutatingWebhookConfiguration",
                "metadata": {"name": "doubles"},
                "webhooks": [webhook],
            }
        finally:
            server.shutdown()
