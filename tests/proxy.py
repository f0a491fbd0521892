"""A way to the tests' S3 server on which requests can be watched, refused, or answered falsely."""

import http.client
import os
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from transnets import s3


class Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def forward(self):
        with closing(http.client.HTTPConnection(self.server.upstream)) as connection:
            connection.request(self.command, self.path, self.body, dict(self.headers))
            answer = connection.getresponse()
            return answer.status, answer.read(), dict(answer.getheaders())

    def answer(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, body, headers = self.server.rule(self) or self.forward()
        headers.pop("Transfer-Encoding", None)
        self.send_response_only(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer


def failure(status, code):
    return status, f"<Error><Code>{code}</Code><Message>hush</Message></Error>".encode(), {}


@contextmanager
def serving(handler, **attributes):
    """Yields the address of an HTTP server on loopback."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        vars(server).update(attributes)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def proxied(rule):
    """Show our requests to `rule`, which gives a (status, body, headers), or None to pass one on."""

    def forget_clients():  # each reads the AWS variables once
        s3.RetryingS3.clear_instance_cache()
        s3.FailFastS3.clear_instance_cache()

    upstream = os.environ["AWS_ENDPOINT_URL"].removeprefix("http://")
    with serving(Request, rule=rule, upstream=upstream) as address, pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", address)
        forget_clients()
        try:
            yield
        finally:
            forget_clients()
