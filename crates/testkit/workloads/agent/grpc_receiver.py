"""Like receiver.py, for OTLP over gRPC. The server is gRPC's own, from `grpcio`.

An answer may have:

    code, message   the status, by its name
    delay           the seconds in the status's RetryInfo
    rejected        OTLP's count of rejected profiles
    hang            whether never to answer
    early           whether to answer without reading the request
"""

import json
import sys
import threading
import traceback
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import decode
import grpc
import receiver
from google.protobuf import any_pb2, duration_pb2
from opentelemetry.proto.collector.profiles.v1development import profiles_service_pb2

SERVICE = profiles_service_pb2.DESCRIPTOR.services_by_name["ProfilesService"]
MAX_REQUEST_BYTES = 100_000


def field(number: int, content: bytes) -> bytes:
    return bytes([number << 3 | 2, len(content)]) + content


def retry_status(seconds: int) -> bytes:
    """A google.rpc.Status whose details are one RetryInfo."""
    info = field(1, duration_pb2.Duration(seconds=seconds).SerializeToString())
    detail = any_pb2.Any(
        type_url="type.googleapis.com/google.rpc.RetryInfo", value=info
    )
    return field(3, detail.SerializeToString())


def export(bodies: Iterator[bytes], context: grpc.ServicerContext) -> bytes:
    answer = json.loads(Path("answer.json").read_text())
    request = {"headers": dict(context.invocation_metadata()), "accepted": not answer}
    if not answer.get("early"):
        (body,) = bodies
        try:
            request["profiles"] = decode.otlp(body)
        except Exception:
            request["error"] = traceback.format_exc()
    receiver.note(request)
    if answer.get("hang"):
        threading.Event().wait()
    if "delay" in answer:
        details = retry_status(answer["delay"])
        context.set_trailing_metadata([("grpc-status-details-bin", details)])
    if "code" in answer:
        context.abort(grpc.StatusCode[answer["code"]], answer.get("message", ""))
    response = profiles_service_pb2.ExportProfilesServiceResponse()
    if "rejected" in answer:
        response.partial_success.rejected_profiles = answer["rejected"]
        # gRPC compresses a message only if that makes it shorter.
        response.partial_success.error_message = "too old " * 100
    return response.SerializeToString()


def main(certificate: str = "", client_authority: str = "") -> None:
    methods = {"Export": grpc.stream_unary_rpc_method_handler(export)}
    server = grpc.server(
        ThreadPoolExecutor(16),
        [grpc.method_handlers_generic_handler(SERVICE.full_name, methods)],
        options=[
            ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
            ("grpc.so_reuseport", 0),
        ],
        compression=grpc.Compression.Gzip,
    )
    if certificate:
        pem, authority = (
            Path(certificate).read_bytes(),
            Path(client_authority).read_bytes(),
        )
        credentials = grpc.ssl_server_credentials([(pem, pem)], authority, True)
        port = server.add_secure_port("127.0.0.1:0", credentials)
    else:
        port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(port, flush=True)
    server.wait_for_termination()


if __name__ == "__main__":
    main(*sys.argv[1:])
