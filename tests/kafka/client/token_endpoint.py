"""An OAuth token endpoint on loopback, for the client_credentials grant."""

import base64
import json
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote_plus

from tests.broker import HOST

CLIENT_ID = "streamdp-client"
CLIENT_SECRET = "open-sesame-staple"


class TokenRequest(NamedTuple):
    client_id: str | None
    scope: str | None
    basic: bool  # the login came by HTTP Basic, and not in the form
    status: int


def unsigned_jwt(claims):
    """The test broker takes no other kind: its validator refuses a signature."""
    parts = (json.dumps(part).encode() for part in ({"alg": "none"}, claims))
    return "".join(base64.urlsafe_b64encode(part).decode().rstrip("=") + "." for part in parts)


class TokenEndpoint:
    """Set `lifetime` for tokens that expire sooner, and `down` for answers of 503."""

    def __init__(
        self, client_id=CLIENT_ID, client_secret=CLIENT_SECRET, lifetime=3600, keystore=None
    ):
        self.client_id, self.client_secret = client_id, client_secret
        self.lifetime, self.down = lifetime, False
        self.requests, self.tokens = [], []
        self._server = ThreadingHTTPServer((HOST, 0), _Handler)
        self._server.endpoint = self
        if keystore:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(keystore)
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if keystore else 'http'}://{HOST}:{self._server.server_port}/token"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def answer(self, authorization, form):
        basic = authorization.startswith("Basic ")
        if basic:
            name, _, secret = base64.b64decode(authorization[6:]).decode().partition(":")
            # RFC 6749 wants both form-encoded, but librdkafka sends them as they are.
            logins = [(name, secret), (unquote_plus(name), unquote_plus(secret))]
        else:
            logins = [(form.get("client_id"), form.get("client_secret"))]
        if self.down:
            status, body = 503, {"error": "temporarily_unavailable"}
        elif (self.client_id, self.client_secret) not in logins:
            status, body = 401, {"error": "invalid_client"}
        elif form.get("grant_type") != "client_credentials":
            status, body = 400, {"error": "unsupported_grant_type"}
        else:
            status, body = 200, self._grant(form.get("scope"))
        self.requests.append(TokenRequest(logins[-1][0], form.get("scope"), basic, status))
        return status, body

    def _grant(self, scope):
        now = int(time.time())
        claims = {"sub": self.client_id, "iat": now, "exp": now + self.lifetime}
        token = unsigned_jwt(claims | ({"scope": scope.split()} if scope else {}))
        self.tokens.append(token)
        return {"access_token": token, "token_type": "Bearer", "expires_in": self.lifetime}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"] or 0)).decode()))
        status, answer = self.server.endpoint.answer(self.headers["Authorization"] or "", form)
        body = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
