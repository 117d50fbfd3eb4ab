"""A small schema registry on loopback, after Confluent's REST API."""

import base64
import io
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote
from uuid import UUID

import fastavro


class SchemaRegistry:
    def __init__(self):
        self.documents = {}  # by path
        self.requests = []
        self.down = False
        self.login = None
        self.knows_guids = True
        self.allowance = float("inf")  # requests, before it answers 429
        registry = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                if not registry.down:
                    status, answer = registry._answer(self.path, self.headers["Authorization"])
                    self.send_response(status)
                    self.end_headers()
                    self.wfile.write(json.dumps(answer).encode())

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def register(self, schema_id, schema, subject=None, **more):
        document = {"schema": json.dumps(schema), **more}
        self.documents[f"/schemas/ids/{schema_id}"] = document
        self.documents[f"/schemas/guids/{guid(schema_id)}"] = document
        if subject:
            for version in 1, "latest":
                path = f"/subjects/{subject}/versions/{version}"
                self.documents[path] = document | {"id": schema_id}

    def register_in(self, context, schema_id, schema, subject, **more):
        """As in Confluent's registry, the id finds it only together with its subject."""
        document = {"schema": json.dumps(schema), "subject": f":.{context}:{subject}", **more}
        self.documents[f"/schemas/ids/{schema_id}?subject={subject}"] = document
        self.documents[f"/subjects/:.{context}:{subject}/versions/1"] = document

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, path, authorization):
        self.requests.append(path)
        if self.login and authorization != f"Basic {base64.b64encode(self.login).decode()}":
            return 401, {"error_code": 401, "message": "Unauthorized"}
        if len(self.requests) > self.allowance:
            return 429, {"error_code": 429, "message": "Too Many Requests"}
        if path.startswith("/schemas/guids/") and not self.knows_guids:
            return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}
        path = unquote(path)
        if document := self.documents.get(path) or self.documents.get(path.partition("?")[0]):
            return 200, document
        if path.startswith(("/schemas/ids/", "/schemas/guids/")):
            return 404, {"error_code": 40403, "message": "Schema not found"}
        return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}


def guid(schema_id):
    return UUID(int=0xABCDEF << 100 | schema_id)


def framed(schema_id, body):
    return b"\x00" + schema_id.to_bytes(4) + body


def avro(schema, record):
    written = io.BytesIO()
    fastavro.schemaless_writer(written, schema, record)
    return written.getvalue()


def record_schema(name, **fields):
    return {
        "type": "record",
        "name": name,
        "fields": [{"name": field, "type": kind} for field, kind in fields.items()],
    }
