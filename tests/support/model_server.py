"""A loopback HTTP server that gives the same JSON reply to every request of a model SDK."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class ModelServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), ReplyHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.set_reply(200, {})
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def set_reply(self, status, body, headers=None):
        self.reply = status, json.dumps(body).encode(), headers or {}


class ReplyHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        status, body, headers = self.server.reply
        self.send_response(status)
        for name, value in {"content-type": "application/json", "content-length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass
