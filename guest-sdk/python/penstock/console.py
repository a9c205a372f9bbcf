"""Leads logs, prints and exceptions out of the sandbox."""

import io
import linecache
import logging
import re
import sys
import traceback
from pathlib import Path

from .call import call

SDK = str(Path(__file__).parent.parent)
FRAMES, CHARACTERS = 20, 3500


class ToHost(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        level = sum(record.levelno >= least for least in (logging.INFO, logging.WARNING, logging.ERROR))
        call.host.log(call.host.Level(level), self.format(record))


class Printed(io.TextIOBase):
    def __init__(self, level: int) -> None:
        self.level, self.line = level, ""

    def write(self, text: str) -> int:
        *lines, self.line = (self.line + text).split("\n")
        for line in lines:
            call.host.log(call.host.Level(self.level), line)
        return len(text)


def redirect() -> None:
    logging.basicConfig(handlers=[ToHost()], level=logging.DEBUG, format="%(message)s", force=True)
    sys.stdout, sys.stderr = Printed(1), Printed(2)  # type: ignore[assignment, unused-ignore]


def keep_sources(folder: str) -> None:
    """Files can be read only during the build, so this is when tracebacks get their lines."""
    for module in list(sys.modules.values()):
        if (file := getattr(module, "__file__", None)) and file.startswith(folder + "/"):
            lines = linecache.getlines(file)
            linecache.cache[file] = (0, None, lines, file)


def explain() -> str:
    """The exception being handled, and then its traceback without the SDK's frames."""
    error = sys.exception()
    assert error
    trace = traceback.TracebackException.from_exception(error)
    part: traceback.TracebackException | None = trace
    while part:
        part.stack[:] = [frame for frame in part.stack if not frame.filename.startswith(SDK)][-FRAMES:]
        part = part.__cause__ or part.__context__
    summary = "".join(trace.format_exception_only()).rstrip()
    if isinstance(error, ImportError):
        summary += "; import it at the top of the file, since the sandbox has no files"
    # The build has the project at /0.
    lines = re.sub(r'File "/\d+/', 'File "', "".join(trace.format())) if trace.stack else ""
    return f"{summary[:400]}\n{lines[-CHARACTERS:]}"
