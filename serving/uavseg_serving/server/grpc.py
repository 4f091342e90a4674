"""The v2 protocol over gRPC."""

import asyncio
import time
import uuid
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

import grpc
import numpy as np
from google.protobuf.message import DecodeError
from kserve.errors import ModelNotFound
from kserve.protocol.dataplane import DataPlane
from kserve.protocol.grpc import grpc_predict_v2_pb2 as messages
from kserve.protocol.grpc.servicer import InferenceServicer

from uavseg.errors import UserError
from uavseg_serving.server import tensors
from uavseg_serving.server.access import UnauthorisedError, is_authorised, log_request
from uavseg_serving.server.errors import CLIENT_CLOSED_REQUEST, error_status
from uavseg_serving.server.limits import GRPC_UPLOAD_SECONDS, MAX_BODY_BYTES, RETRY_AFTER_SECONDS
from uavseg_serving.server.outputs import File
from uavseg_serving.server.predictor import PLATFORM, Predictor, SegmentFunction

SERVICE = "inference.GRPCInferenceService"
# KServe's other methods load and unload models.
READ_ONLY_METHODS = ("ServerLive", "ServerReady", "ServerMetadata", "ModelReady", "ModelMetadata")
CODES = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    401: grpc.StatusCode.UNAUTHENTICATED,
    404: grpc.StatusCode.NOT_FOUND,
    408: grpc.StatusCode.DEADLINE_EXCEEDED,
    413: grpc.StatusCode.OUT_OF_RANGE,
    429: grpc.StatusCode.RESOURCE_EXHAUSTED,
}


def _respond(predictor: Predictor, message: bytes, segment: SegmentFunction) -> bytes:
    try:
        request = messages.ModelInferRequest.FromString(message)
    except DecodeError as error:
        raise UserError("The message is no ModelInferRequest.") from error
    predictor.check_identity(request.model_name, request.model_version)
    if len(request.inputs) != 1:
        raise UserError(tensors.USAGE)
    (given,), raw = request.inputs, request.raw_input_contents
    listed = given.contents.bytes_contents or given.contents.uint_contents or given.contents.fp32_contents
    data: Any = memoryview(raw[0]) if raw else listed
    parameters = {
        key: getattr(value, kind)
        for key, value in (*request.parameters.items(), *given.parameters.items())
        if (kind := value.WhichOneof("parameter_choice"))
    }
    reply = messages.ModelInferResponse(
        id=request.id or str(uuid.uuid4()), model_name=predictor.name, model_version=predictor.version
    )
    reply.parameters["model_digest"].string_param = predictor.digest
    asked = [output.name for output in request.outputs]
    for output in tensors.infer(segment, given.datatype, list(given.shape), data, asked, parameters):
        reply.outputs.add(**output.header)
        reply.raw_output_contents.append(
            output.values.tobytes()
            if isinstance(output.values, np.ndarray)
            else tensors.pack([each.content if isinstance(each, File) else each for each in output.values])
        )
    for name, value in segment.verdict.items():
        if isinstance(value, bool):
            reply.parameters[name].bool_param = value
        else:  # KServe's messages have no parameter for a float.
            reply.parameters[name].string_param = str(value)
    return reply.SerializeToString()


async def _abort(context: grpc.aio.ServicerContext, status: int, message: str) -> None:
    wait = (("retry-after", str(RETRY_AFTER_SECONDS)),) if status == 429 else ()
    await context.abort(CODES.get(status, grpc.StatusCode.INTERNAL), message, wait)


def build_server(predictor: Predictor, plane: DataPlane, token: str | None = None) -> grpc.aio.Server:
    """Return the gRPC server, not yet bound to a port. With a `token`, all but the probes need it."""

    def check_token(context: grpc.aio.ServicerContext) -> None:
        if not is_authorised(token, str(dict(context.invocation_metadata() or ()).get("authorization", ""))):
            raise UnauthorisedError

    async def infer(stream: AsyncIterator[bytes], context: grpc.aio.ServicerContext) -> bytes:
        started, message, reply, status = time.monotonic(), b"", b"", CLIENT_CLOSED_REQUEST
        try:
            check_token(context)
            with predictor.admission.admit() as reservation:
                with predictor.metrics.stage("receive"):
                    message = await asyncio.wait_for(anext(stream, b""), GRPC_UPLOAD_SECONDS)
                predictor.admission.reserve(reservation, "bytes", len(message))
                reply = await predictor.run(reservation, partial(_respond, predictor, message))
            predictor.metrics.request_seconds.observe(time.monotonic() - started)
            status = 200
        except Exception as error:
            status, text = error_status(error)
            await _abort(context, status, text)
        finally:
            predictor.metrics.count_response("grpc", status)
            log_request(context.peer(), "gRPC ModelInfer", status, len(message), len(reply), started)
        return reply

    async def call(name: str, request: Any, context: grpc.aio.ServicerContext) -> Any:
        try:
            if name.endswith("Metadata"):
                check_token(context)
            if name.startswith("Model"):
                predictor.check_identity(request.name, request.version)
        except (UnauthorisedError, ModelNotFound) as error:
            await _abort(context, *error_status(error))
        reply = await getattr(servicer, name)(request, context)
        if name == "ModelMetadata":
            reply.MergeFrom(messages.ModelMetadataResponse(versions=[predictor.version], platform=PLATFORM))
        return reply

    servicer = InferenceServicer(plane, None)
    handlers = {
        name: grpc.unary_unary_rpc_method_handler(
            partial(call, name),
            getattr(messages, f"{name}Request").FromString,
            getattr(messages, f"{name}Response").SerializeToString,
        )
        for name in READ_ONLY_METHODS
    }
    # On the wire a stream of one message is a plain call, and a stream can be refused before it is read.
    handlers["ModelInfer"] = grpc.stream_unary_rpc_method_handler(infer)
    options = [("grpc.max_receive_message_length", MAX_BODY_BYTES), ("grpc.so_reuseport", 0)]
    return grpc.aio.server(
        handlers=[grpc.method_handlers_generic_handler(SERVICE, handlers)], options=options
    )
