import hashlib
import os
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def hub(files, home, asked=None):
    """Settings that point huggingface_hub at a loopback server with just these files. `asked` gets each path."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            body = files.get(self.path)
            if asked is not None:
                asked.append(self.path)
            self.send_response(200 if body is not None else 404 if files else 403)
            if files and body is None:
                self.send_header("X-Error-Code", "EntryNotFound")
            self.send_header("Content-Length", str(len(body or b"")))
            self.send_header("ETag", f'"{hashlib.sha256(body or b"").hexdigest()}"')
            self.send_header("X-Repo-Commit", "a" * 40)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(files.get(self.path, b""))

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        others = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        try:
            yield others | {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(home)}
        finally:
            server.shutdown()
