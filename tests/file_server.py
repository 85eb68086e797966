"""A web server on this machine that serves byte ranges and can drop its connections."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        content = server.files.get(self.path.lstrip("/"))
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.honours_ranges else 0
        server.starts.append(start)
        if content is None or start >= len(content):
            self.send_error(404 if content is None else 416)
            return
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(content) - start))
        self.end_headers()
        self.wfile.write(content[start:][: server.drop_after.pop(0) if server.drop_after else None])

    def log_message(self, *_):
        pass


class FileServer(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.honours_ranges = True
        self.drop_after = []  # for each coming request, the bytes that it gets
        self.starts = []  # for each past request, the offset that it got
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
