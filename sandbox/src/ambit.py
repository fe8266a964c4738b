"""Starts a script inside the sandbox, and is the module `ambit` that the script may import.

The server trusts nothing that it hears from here, since a script can change all of it.
"""

from __future__ import annotations

import _thread
import json
import os
import resource
import sys

# Importing `typing` or `pathlib` would take a fifth of a short script's time.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Json = Any
    Table = Any  # A list of lists, or a pandas object.
    Record = dict[str, Json]

_answers = os.fdopen(os.dup(0), "rb")
_messages = os.fdopen(os.dup(1), "wb")
_turn = _thread.RLock()  # type: ignore[attr-defined]
_names: list[str] = []
_unfetched: set[str] = set()
_fetched: dict[str, tuple[int, int]] = {}


class Error(Exception):
    """A call was refused, or failed."""


def _send(message: Record, body: bytes = b"") -> None:
    _messages.write(json.dumps(message, default=_plain, allow_nan=False).encode() + b"\n" + body)
    _messages.flush()


def _plain(value: Json) -> Json:
    return value.item() if hasattr(value, "item") else str(value)


def _ask(message: Record) -> Json:
    with _turn:
        _send(message)
        answer = json.loads(_answers.readline())
    if "error" in answer:
        raise Error(answer["error"])
    return answer["value"]


def _call(tool: str, **arguments: Json) -> Json:
    given = {name: value for name, value in arguments.items() if value is not None}
    return _ask({"call": {"tool": tool, "arguments": given}})


def files() -> list[str]:
    """The names of the knowledge files and the conversation's files. Open any of them by its name."""
    return list(_names)


def query(soql: str) -> list[Record]:
    return _call("salesforce_query", soql=soql)


def create(object: str, records: list[Record]) -> str:
    return _call("salesforce_create", object=object, records=records)


def update(object: str, records: list[Record]) -> str:
    return _call("salesforce_update", object=object, records=records)


def upsert(object: str, external_id: str, records: list[Record]) -> str:
    return _call("salesforce_upsert", object=object, externalId=external_id, records=records)


def delete(object: str, ids: list[str]) -> str:
    return _call("salesforce_delete", object=object, ids=ids)


def request(method: str, url: str, headers: dict[str, str] | None = None, body: Json = None) -> Record:
    """Gives `status` and `text`. A body that is not text is sent as JSON."""
    return _call("web_request", method=method, url=url, headers=headers, body=body)


def ask(prompt: str) -> str:
    return _call("model_ask", prompt=prompt)


def create_file(name: str, rows: Table = None, text: str | None = None, chart: str | None = None) -> str:
    """`rows` is a list of lists that starts with the header, or a DataFrame."""
    if hasattr(rows, "reset_index") and (any(rows.index.names) or not hasattr(rows, "columns")):
        rows = rows.reset_index()
    if hasattr(rows, "columns"):
        rows = [list(rows.columns), *rows.astype(object).where(rows.notna(), None).values.tolist()]
    return _call("file_create", name=name, rows=rows, text=text, chart=chart)


def _stamp(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns


def _fetch(name: str) -> None:
    with _turn:
        _unfetched.discard(name)
        left = _ask({"fetch": name})
        with open(f"/work/{name}", "wb") as copy:
            while left and (piece := _answers.read(min(left, 1 << 20))):
                left -= copy.write(piece)
        os.utime(copy.name, (0, 0))
        _fetched[name] = _stamp(copy.name)


def _fetch_when_opened(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and isinstance(arguments[0], (str, os.PathLike)):
        folder, name = os.path.split(os.path.abspath(arguments[0]))
        if folder == "/work" and name in _unfetched:
            _fetch(name)


def _confine(start: Record) -> None:
    if os.getuid() == 0:
        os.setgroups([])
        os.setgid(start["user"])
        os.setuid(start["user"])
    limits = {"AS": start["memory"], "CPU": start["seconds"] + 1, "NPROC": 64, "NOFILE": 256, "CORE": 0}
    for name, most in limits.items():
        resource.setrlimit(getattr(resource, f"RLIMIT_{name}"), (most, most))
    os.nice(10)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)


def _run(code: str) -> None:
    scope = {"__name__": "__main__", "exit": sys.exit, "quit": sys.exit}
    try:
        exec(compile(code, "script", "exec"), scope)
    except SystemExit as stop:
        if stop.code:
            raise
    # This closes, and so writes out, the files that the script left open.
    scope.clear()


def _main() -> None:
    start = json.loads(_answers.readline())
    _confine(start)
    script = start["script"]
    os.environ.update(script["variables"])
    sys.modules["ambit"] = sys.modules[__name__]
    sys.path.append("/packages")
    _names.extend(script["files"])
    _unfetched.update(_names)
    # A library may open a file without telling Python.
    for name in [name for name in _names if name in script["code"]]:
        _fetch(name)
    if _unfetched:
        sys.addaudithook(_fetch_when_opened)

    _run(script["code"])
    for entry in sorted(os.scandir("/work"), key=lambda entry: entry.name):
        if entry.is_file(follow_symlinks=False) and _fetched.get(entry.name) != _stamp(entry.path):
            with open(entry.path, "rb") as made:
                body = made.read()
            _send({"made": {"name": entry.name, "size": len(body)}}, body)


_main()
