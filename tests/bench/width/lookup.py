"""Lookups on a slow HTTP service."""

import asyncio
import os
from contextlib import closing, suppress

from runs import Run

from . import jobs
from .data import Data

DELAY = 0.05
SUBTASKS = len(os.sched_getaffinity(0))


def allowed(in_flight: int) -> str:
    return f"{in_flight / DELAY:,.0f} a second"


async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
        while request := await reader.readuntil(b"\r\n\r\n"):
            body = b'{"price":%b}' % request.split()[1].rpartition(b"/")[2]
            await asyncio.sleep(DELAY)
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))


def slow_service(settings: jobs.Table, data: Data, size: int) -> Run:
    async def served() -> Run:
        async with await asyncio.start_server(answer, "127.0.0.1", 0, backlog=4096) as service:
            url = f"http://127.0.0.1:{service.sockets[0].getsockname()[1]}/prices/{{}}"
            job = jobs.chain(jobs.files(data, size), jobs.function("ask", lookup="prices"))
            return await asyncio.to_thread(jobs.run, job | {"lookup.prices": {"url": url, **settings}})

    facts = data.prepare(size)
    jobs.reset()
    done = asyncio.run(served())
    jobs.expect(jobs.priced(facts))
    return done
