"""Stands in for an OTLP collector, Pyroscope and Parca, on loopback.

Usage: receiver.py [CERTIFICATE [CLIENT_AUTHORITY]]. It prints its port, answers as
answer.json says, and adds each request to requests.jsonl. An answer may have:

    status, headers, body   the response
    limit, over             the largest body to take, and the status for a larger one
    rejected                OTLP's count of rejected profiles
    grpc                    the status in gRPC's trailers
    hang                    whether never to answer
    pyroscope               settings for pyroscope.py, which then decides

It also serves as a proxy, which leads every tunnel back to itself.
"""

import gzip
import json
import ssl
import struct
import sys
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import decode
import pyroscope
from opentelemetry.proto.collector.profiles.v1development import profiles_service_pb2

DECODERS = {
    "application/x-protobuf": decode.otlp,
    "application/proto": decode.pyroscope,
    "application/grpc-web+proto": decode.parca,
}
HARMLESS = {"status", "limit", "over", "over_body", "pyroscope"}
LOG = threading.Lock()


def note(request: decode.Json) -> None:
    with LOG, open("requests.jsonl", "a") as log:
        log.write(json.dumps(request) + "\n")


def frame(flags: int, content: bytes) -> bytes:
    return struct.pack(">BI", flags, len(content)) + content


def content(answer: decode.Json, kind: str) -> bytes:
    if "rejected" in answer:
        response = profiles_service_pb2.ExportProfilesServiceResponse()
        response.partial_success.rejected_profiles = answer["rejected"]
        response.partial_success.error_message = "too old"
        return response.SerializeToString()
    if "grpc" in kind and answer["status"] == 200 and "headers" not in answer:
        trailers = f"grpc-status: {answer.get('grpc', 0)}\r\n"
        return frame(0, b"") + frame(0x80, trailers.encode())
    return answer.get("body", "").encode()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    tunnel = None

    def do_CONNECT(self) -> None:
        self.tunnel = f"{self.path} {self.headers['proxy-authorization']}"
        self.send_response(200)
        self.end_headers()

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        if self.headers["content-encoding"] == "gzip":
            body = gzip.decompress(body)
        kind = self.headers["content-type"]
        answer = {"status": 200} | json.loads(Path("answer.json").read_text())
        if len(body) > answer.get("limit", len(body)):
            answer["status"] = answer.get("over", 413)
            answer["body"] = answer.get("over_body", "")
        request = {
            "path": self.path,
            "headers": {name.lower(): value for name, value in self.headers.items()},
            "size": len(body),
            "answer": answer,
            "tunnel": self.tunnel,
        }
        try:
            request["profiles"] = DECODERS[kind](body)
        except Exception:
            request["error"] = traceback.format_exc()
        if "pyroscope" in answer:
            kept, verdict = pyroscope.push(request["profiles"], answer["pyroscope"])
            request["kept"] = kept
            answer |= verdict
        request["accepted"] = answer["status"] == 200 and answer.keys() <= HARMLESS
        note(request)
        if answer.get("hang"):
            threading.Event().wait()
        reply = content(answer, kind)
        self.send_response(answer["status"])
        headers = {"content-type": kind, "content-length": str(len(reply))}
        for name, value in (headers | answer.get("headers", {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, format: str, *arguments: object) -> None:
        pass


def main(certificate: str = "", client_authority: str = "") -> None:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.handle_error = lambda *_: None
    if certificate:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate)
        if client_authority:
            context.load_verify_locations(client_authority)
            context.verify_mode = ssl.CERT_REQUIRED
        server.socket = context.wrap_socket(server.socket, server_side=True)
    print(server.server_port, flush=True)
    server.serve_forever()


if __name__ == "__main__":
    main(*sys.argv[1:])
