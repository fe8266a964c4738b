"""Grows a stopped installation by copying one conversation of five turns: seed.py DATABASE runs|messages COUNT"""

import sqlite3
import sys

TURNS = 5


def copy(db: sqlite3.Connection, table: str, times: int, changes: dict[str, str]) -> None:
    """Adds the table's rows `times` over. `changes` gives SQL for some columns, in which `n` numbers the copy."""
    columns = [row[1] for row in db.execute(f"PRAGMA table_info({table})")]
    values = ", ".join(changes.get(name, f'"{name}"') for name in columns)
    db.execute(f"CREATE TEMP TABLE pattern AS SELECT * FROM {table}")
    db.execute(
        f"WITH RECURSIVE copies(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copies WHERE n < {times}) "
        f"INSERT INTO {table} SELECT {values} FROM copies CROSS JOIN pattern"
    )
    db.execute("DROP TABLE pattern")


def main(path: str, what: str, count: int) -> None:
    db = sqlite3.connect(path)
    db.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -500000")
    # An id starts with its time, so these are all a little older than the pattern.
    (stamp,) = db.execute("SELECT min(created_at) - 1000 FROM conversation").fetchone()
    run_id = f"printf('run_{stamp:012x}%016x%04x', n, position)"
    if what == "runs":
        times = count // TURNS - 1
        conversation_id = f"printf('%s_{stamp:012x}%020x', substr({{0}}, 1, instr({{0}}, '_') - 1), n)"
        parent = {"conversation_id": conversation_id.format("conversation_id")}
        copy(db, "conversation", times, {"id": conversation_id.format("id")})
    else:
        times = count // (2 * TURNS) - 1
        parent = {"position": f"position + n * {TURNS}"}
        db.execute(f"UPDATE conversation SET last_position = {(times + 1) * TURNS}")
    copy(db, "run", times, {"id": run_id, **parent})
    copy(db, "event", times, parent)
    db.commit()
    db.execute("PRAGMA journal_mode = WAL")
    db.close()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
