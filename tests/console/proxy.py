"""A reverse proxy that serves replicas in turn, under a prefix."""

import itertools
import threading
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def proxy_to(replicas):
    """Gives the console's URL."""
    turns = itertools.cycle(replicas)

    class Forward(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with suppress(OSError), closing(HTTPConnection(next(turns).settings.listen)) as upstream:
                upstream.request(self.command, self.path.removeprefix("/fleet"), body or None, dict(self.headers))
                reply = upstream.getresponse()
                self.send_response_only(reply.status)
                for name, value in reply.getheaders():
                    if name != "transfer-encoding":
                        self.send_header(name, value)
                self.end_headers()
                while data := reply.read1():
                    self.wfile.write(data)

        do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

    class Proxy(ThreadingHTTPServer):
        request_queue_size = 64

    with Proxy(("127.0.0.1", 0), Forward) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{proxy.server_port}/fleet/"
        proxy.shutdown()
