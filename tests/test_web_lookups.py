"""Lookups over HTTP."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harness import PATIENCE, events

ANSWERS = {
    "/people/one": (200, '{\n"name": "Una"}'),
    "/people/two": (200, '[{"name": "Bea"}, {"name": "Cy"}]'),
    "/people/a%2F..%3Fb%3D%23%C3%A9": (200, '{"name": "Odd"}'),
    "/people/broken": (500, ""),
    "/people/page": (200, "<html>"),
    "/people/moved": (302, ""),
}


@pytest.fixture
def service():
    hung_up = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path == "/people/slow":
                self.rfile.read(1)
                return hung_up.set()
            status, body = (
                ANSWERS.get(self.path, (404, "")) if self.headers["Authorization"] == "Bearer hunter2" else (401, "")
            )
            self.send_response(status)
            self.send_header("Location", "/people/one")
            self.end_headers()
            self.wfile.write(body.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield (
            {
                "url": f"http://127.0.0.1:{server.server_port}/people/{{}}",
                "headers": {"Authorization": "Bearer ${secret:WORD}"},
            },
            hung_up,
        )
        server.shutdown()


def answers(job, keys, **settings):
    job.env["WORD"] = "hunter2"
    job.source(events(*((key, 1) for key in keys))).lookup(retries=0, **settings).operator("customer", lookup="db")
    return [it["found"].removeprefix("the lookup failed: ") for it in job.run().records]


def test_answers_become_rows_and_values_stay_values(job, service):
    assert answers(job, ["one", "two", "nobody", "a/..?b=#é"], **service[0]) == ["Una", "Bea+Cy", "", "Odd"]


def test_what_is_no_answer_is_a_failure(job, service):
    assert answers(job, ["broken", "page", "moved", ".."], **service[0]) == [
        "the answer is 500 Internal Server Error",
        "the answer is not JSON: <html>",
        "the answer is 302 Found",
        "`..` cannot be part of a path",
    ]


def test_a_time_out_closes_its_connection(job, service):
    job.env["WORD"] = "hunter2"
    running = job.source().lookup(timeout="200ms", **service[0]).operator("customer", lookup="db").start()
    running.send(*events(("slow", 1)))
    assert running.take()[0]["found"] == "the lookup timed out"
    assert service[1].wait(PATIENCE)


def test_a_record_cannot_choose_the_host(job):
    assert (
        "in its path or query"
        in job.source([]).lookup(url="http://127.0.0.1{}/x").operator("customer", lookup="db").errors()
    )
