"""HTTPS in front of a bucket server, which refuses what R2 and some Ceph servers refuse."""

import http.client
import ssl
import threading
from collections import defaultdict
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import trustme


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def refusal(self, body):
        if self.headers["X-Amz-Trailer"]:
            return "NotImplemented", "No trailing checksums"
        query = parse_qs(urlsplit(self.path).query)
        if upload := query.get("uploadId") or query.get("upload_id"):
            sizes = self.server.parts[upload[0]]
            if self.command == "PUT" or "upload_id" in query:
                sizes.append(len(body))
            elif self.command == "POST" and (len(set(sizes[:-1])) > 1 or sizes[-1] > sizes[0]):
                return "InvalidPart", "All non-trailing parts must have the same length"
        return None

    def forward(self):
        body = self.body()
        if refusal := self.refusal(body):
            error = "<Error><Code>{}</Code><Message>{}</Message></Error>".format(*refusal)
            return self.answer(400, [], error.encode())
        del self.headers["Expect"], self.headers["Transfer-Encoding"]
        with closing(http.client.HTTPConnection("127.0.0.1", self.server.behind)) as server:
            server.request(self.command, self.path, body, dict(self.headers))
            response = server.getresponse()
            return self.answer(response.status, response.getheaders(), response.read())

    def answer(self, status, headers, body):
        self.send_response_only(status)
        headers = {name.title(): value for name, value in headers}
        headers.pop("Transfer-Encoding", None)
        if "Location" in headers:  # where an upload goes on
            place = urlsplit(headers["Location"])
            headers["Location"] = f"{self.server.url}{place.path}?{place.query}"
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward


@contextmanager
def strict_front(port, folder):
    """It has a `url`, its `authority`'s file, and the sizes of each upload's `parts`."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as front:
        front.socket = context.wrap_socket(front.socket, server_side=True)
        front.behind, front.parts = port, defaultdict(list)
        front.url, front.authority = f"https://127.0.0.1:{front.server_port}", folder / "ca.pem"
        authority.cert_pem.write_to_path(front.authority)
        threading.Thread(target=front.serve_forever, args=[0.05]).start()
        try:
            yield front
        finally:
            front.shutdown()
