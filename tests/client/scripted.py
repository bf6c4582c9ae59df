"""A server that gives prepared replies in order, for faults that a real registry cannot be made to show."""

import json
import queue
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class ScriptedServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.replies = queue.Queue()
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01]).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def reply(self, status, body, *, stall=False, **headers):
        """A request that comes before its reply is prepared waits for it."""
        self.replies.put((status, body if isinstance(body, str) else json.dumps(body), stall, headers))

    def problem(self, status, code, **headers):
        self.reply(status, {"title": code, "status": status, "code": code, "detail": "as scripted"}, **headers)

    def stream(self, *events, stall=False):
        body = "".join(f"id: {event['revision']}\ndata: {json.dumps(event)}\n\n: keep-alive\n\n" for event in events)
        self.reply(200, body, stall=stall, Content_Type="text/event-stream")

    def cut(self, event):
        """Half of the event, and then the end of the connection, as when the server is killed."""
        body = f"data: {json.dumps(event)}\n\n"
        self.reply(200, body[: len(body) // 2], Content_Type="text/event-stream", Content_Length=str(len(body)))


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        while not self.server.closing.is_set():
            try:
                return self._send(*self.server.replies.get(timeout=0.01))
            except queue.Empty:
                continue
        return None

    def _send(self, status, body, stall, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body.encode())
        if stall:
            self.server.closing.wait()

    def log_message(self, *_):
        pass
