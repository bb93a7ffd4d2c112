"""A git HTTP server on loopback that requires a password."""

import os
import subprocess
import threading
from base64 import b64encode
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def build_basic_auth_header(credentials):
    return "Basic " + b64encode(credentials.encode()).decode()


@contextmanager
def serve_repository(repository, credentials):
    """Serve `repository`, and yield its host and path."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if self.headers.get_all("Authorization") != [build_basic_auth_header(credentials)]:
                self.wfile.write(b'HTTP/1.0 401 Unauthorized\r\nWWW-Authenticate: Basic realm="git"\r\n\r\n')
                return
            path, _, query = self.path.partition("?")
            cgi_environment = {
                "PATH": os.environ["PATH"],
                "GIT_PROJECT_ROOT": str(repository.path.parent),
                "GIT_HTTP_EXPORT_ALL": "1",
                "REMOTE_USER": "ci",
                "REQUEST_METHOD": self.command,
                "PATH_INFO": path,
                "QUERY_STRING": query,
                "CONTENT_TYPE": self.headers.get("Content-Type", ""),
                "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
            }
            response = subprocess.run(
                ["git", "http-backend"], input=body, env=cgi_environment, capture_output=True
            ).stdout
            self.wfile.write(b"HTTP/1.0 200 OK\r\n" + response)

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"127.0.0.1:{server.server_port}/{repository.path.name}"
        finally:
            server.shutdown()
