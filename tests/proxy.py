"""A mock HTTP proxy on loopback, which prints each request that reaches it.

It refuses them all, except that it stands in for the way to one remote host if it is given one.
"""

import http.client
import sys
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

REMOTE = "http://tracking.invalid"
COMMAND = [sys.executable, "-P", __file__]  # then its port, and the loopback port behind REMOTE


def proxy_variables(port):
    names = ("http_proxy", "https_proxy", "all_proxy", "grpc_proxy")
    through = {each: f"http://127.0.0.1:{port}" for name in names for each in (name, name.upper())}
    return through | dict.fromkeys(["no_proxy", "NO_PROXY"], "intranet.invalid")


def requests_seen(process):
    lines = process.output()[0].splitlines()
    assert lines[0] == "listening"
    return lines[1:]


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        print(self.command, self.path, flush=True)
        if not self.path.startswith(REMOTE):
            self.send_error(502)
            return
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with closing(http.client.HTTPConnection("127.0.0.1", int(sys.argv[2]))) as server:
            headers = {"Content-Type": "application/json"}
            server.request(self.command, self.path.removeprefix(REMOTE), body, headers)
            response = server.getresponse()
            self.send_response(response.status)
            self.end_headers()
            self.wfile.write(response.read())

    do_GET = do_POST = do_PUT = do_DELETE = do_CONNECT = answer


if __name__ == "__main__":
    proxy = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), _Handler)
    print("listening", flush=True)
    proxy.serve_forever()
