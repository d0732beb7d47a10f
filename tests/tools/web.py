"""A loopback stand-in for Tavily, which also notices any other request."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PAGE = {"title": "Tides", "url": "https://example.org/tides", "content": "Twice a day.", "score": 0.9}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        key = self.headers.get("Authorization")
        self.server.requests.append({"path": self.path, "key": key, **body})
        status = self.server.statuses.pop(0) if self.server.statuses else 200
        status, wait = status if isinstance(status, tuple) else (status, None)
        page = {**PAGE, "raw_content": "The whole page." if body.get("include_raw_content") else None}
        found = {"results": [] if body.get("query") == "nothing" else [page]}
        reply = json.dumps(found if status == 200 else {"detail": {"error": f"Refused {key}"}}).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(reply)))
        if wait:
            self.send_header("Retry-After", str(wait))
        self.end_headers()
        self.wfile.write(reply)

    do_GET = do_POST

    def log_message(self, *args):
        pass


@contextlib.contextmanager
def web_server(*statuses):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.statuses = [], list(statuses)
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
