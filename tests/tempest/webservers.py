"""The members of the traffic tests. Each answers with its id on port 80, over HTTP and UDP."""

import socket
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

PORT = 80

# Each server's addresses, and the id that the tests expect of it.
SERVERS = [("198.18.0.2", "fd00:18::2", b"1"), ("198.18.0.3", "fd00:18::3", b"5")]


def family_of(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


class WebServer(ThreadingHTTPServer):
    def __init__(self, address: str, identity: bytes) -> None:
        self.address_family, self.identity = family_of(address), identity
        super().__init__((address, PORT), Handler)


class Handler(BaseHTTPRequestHandler):
    """`/slow?delay=1s` waits. `/request?response_code=202` echoes the headers, with that status."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: WebServer

    def answer(self) -> None:
        url = urlsplit(self.path)
        query, status, body = dict(parse_qsl(url.query)), 200, self.server.identity
        if url.path == "/slow":
            time.sleep(float(query["delay"].removesuffix("s")))
        elif url.path == "/request":
            status = int(query.get("response_code", status))
            # HAProxy writes the names in lower case, and the tests look for X-Forwarded-For.
            body = "".join(f"{k.title()}: {v}\n" for k, v in self.headers.items()).encode()
        if status < 200:
            # Such a status is an interim one, and a final one follows it.
            self.send_response_only(status)
            self.end_headers()
            status = 200
        if status == 204 or self.command == "HEAD":
            body = b""
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Set-Cookie", f"JSESSIONID={self.server.identity.decode()}")
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = answer
    do_DELETE = do_OPTIONS = do_CONNECT = do_TRACE = answer

    def handle(self) -> None:
        # Health checks end with a reset.
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, format: str, *args: object) -> None:
        pass


def serve_udp(address: str, identity: bytes) -> None:
    with socket.socket(family_of(address), socket.SOCK_DGRAM) as server:
        server.bind((address, PORT))
        while True:
            server.sendto(identity, server.recvfrom(4096)[1])


def serve() -> None:
    for ipv4, ipv6, identity in SERVERS:
        for address in (ipv4, ipv6):
            threading.Thread(target=WebServer(address, identity).serve_forever).start()
            threading.Thread(target=serve_udp, args=(address, identity)).start()


if __name__ == "__main__":
    serve()
