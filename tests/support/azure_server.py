"""As much of Azure's Blob API as adlfs needs, on loopback. It can be slow, fall silent and refuse."""

import base64
import re
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

ACCOUNT, CONTAINER = "dummy", "profiles"
KEY = base64.b64encode(b"a dummy key, which opens nothing").decode()
_DATE = "Mon, 01 Jan 2024 00:00:00 GMT"
_SIP_BYTES = 64 << 10


class AzureServer(ThreadingHTTPServer):
    """Has one container, and checks no signature."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        endpoint = f"http://127.0.0.1:{self.server_port}/{ACCOUNT}"
        # With a connection string adlfs never looks for default credentials, which would ask a metadata address.
        connection = f"DefaultEndpointsProtocol=http;AccountName={ACCOUNT};AccountKey={KEY};BlobEndpoint={endpoint}"
        self.env = {"AZURE_STORAGE_CONNECTION_STRING": connection, "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
        self.link = threading.Lock()  # all connections share one rate
        self.reset()

    def reset(self):
        self.blobs, self.blocks = {}, {}
        self.requests = []  # each one's kind, such as "PUT block"
        self.bytes_per_s = None
        self.intercept = lambda _kind: None  # may wait, and may give the status and the code of an error

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def _serve(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        container, _, name = unquote(url.path).removeprefix(f"/{ACCOUNT}/").partition("/")
        kind = f"{self.command} {query.get('comp') or query.get('restype') or 'blob'}"
        blobs, blocks, body = self.server.blobs, self.server.blocks, self._receive()
        self.server.requests.append(kind)
        if error := self.server.intercept(kind):
            self._fail(*error)
        elif container != CONTAINER:
            self._fail(404, "ContainerNotFound")
        elif kind == "GET container":
            self._answer(200)
        elif kind == "GET list":
            self._list(query.get("prefix", ""))
        elif kind == "PUT block":
            blocks[name, query["blockid"]] = body
            self._answer(201)
        elif self.command == "PUT" and self.headers["If-None-Match"] == "*" and name in blobs:
            self._fail(409, "BlobAlreadyExists")
        elif self.command == "PUT":
            if kind == "PUT blocklist":
                ids = re.findall(r"<(?:Latest|Uncommitted)>(.*?)<", body.decode())
                body = b"".join(blocks.pop((name, each)) for each in ids)
            blobs[name] = body
            self._answer(201)
        elif name not in blobs:
            self._fail(404, "BlobNotFound")
        elif kind == "DELETE blob":
            del blobs[name]
            self._answer(202)
        elif kind == "HEAD blob":
            self._answer(200, blobs[name])
        else:
            self._fail(400, "UnsupportedHttpVerb")

    do_GET = do_HEAD = do_PUT = do_DELETE = _serve

    def _receive(self):
        sips, left = [], int(self.headers["Content-Length"] or 0)
        while left:
            if not (sip := self.rfile.read(min(left, _SIP_BYTES))):
                raise ConnectionResetError
            if rate := self.server.bytes_per_s:
                with self.server.link:
                    time.sleep(len(sip) / rate)
            sips.append(sip)
            left -= len(sip)
        return b"".join(sips)

    def _list(self, prefix):
        entries = "".join(
            f"<Blob><Name>{escape(name)}</Name><Properties><Content-Length>{len(content)}</Content-Length>"
            "<BlobType>BlockBlob</BlobType></Properties></Blob>"
            for name, content in sorted(self.server.blobs.items())
            if name.startswith(prefix)
        )
        found = f'<EnumerationResults ContainerName="{CONTAINER}"><Blobs>{entries}</Blobs></EnumerationResults>'
        self._answer(200, found.encode())

    def _fail(self, status, code):
        error = f"<Error><Code>{code}</Code><Message>This request failed.\nRequestId:1</Message></Error>"
        self._answer(status, error.encode(), {"x-ms-error-code": code})

    def _answer(self, status, body=b"", headers=None):
        self.send_response(status)
        usual = {"Content-Type": "application/xml", "ETag": '"1"', "Last-Modified": _DATE}
        for name, value in (usual | {"x-ms-blob-type": "BlockBlob"} | (headers or {})).items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)
