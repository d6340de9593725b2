"""A loopback server that answers with given bytes, for tests of the wire itself."""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Canned:
    body: str
    status: int = 200
    headers: dict = field(default_factory=dict)
    ending: str = "clean"  # or "broken", or "stalled"


def chunk(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def piece(index=0, id=None, name=None, arguments="", **more):
    return chunk(tool_calls=[{"index": index, "id": id, "function": {"name": name, "arguments": arguments}, **more}])


def events(*chunks, done=True):
    return "".join(f"data: {json.dumps(one)}\n\n" for one in chunks) + ("data: [DONE]\n\n" if done else "")


def whole(**message):
    return json.dumps({"choices": [{"message": message, "finish_reason": "stop"}]})


class CannedVendor(ThreadingHTTPServer):
    """Gives its answers in turn, and the last one from then on."""

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.headers, self.paths, self.connections = [], [], [], []
        self.stopping = threading.Event()
        self.answer(events(chunk(content="ok")))
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def answer(self, *answers):
        self.answers = [Canned(one) if isinstance(one, str) else one for one in answers]

    def __exit__(self, *_):
        self.stopping.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        closed = threading.Event()
        self.server.connections.append(closed)
        try:
            super().handle()
        except ConnectionError:
            pass
        finally:
            closed.set()

    def do_POST(self):
        server = self.server
        server.requests.append(json.loads(self.rfile.read(int(self.headers["content-length"])).decode()))
        server.headers.append(self.headers)
        server.paths.append(self.path)
        answer = server.answers.pop(0) if len(server.answers) > 1 else server.answers[0]
        self.send_response(answer.status)
        for name, value in {**answer.headers, "transfer-encoding": "chunked"}.items():
            self.send_header(name, value)
        self.end_headers()
        if body := answer.body.encode():
            self.wfile.write(b"%x\r\n%b\r\n" % (len(body), body))
        if answer.ending == "clean":
            self.wfile.write(b"0\r\n\r\n")
            return
        if answer.ending == "stalled":
            server.stopping.wait(30)
        self.close_connection = True

    def log_message(self, *_):
        pass
