"""Recordings whose blocks pass their checksums and make no sense."""

import json
import shutil
import sqlite3
from contextlib import closing

import numpy as np

from specprof.recording.blocks import pack, unpack

VALUES = (-(2**63), -(10**12), -2, -1, 0, 0, 1, 2, 7, 4095, 10**6, 2**31, 2**39, 2**51, 2**63 - 1)
FACT_VALUES = (None, 0, 1, 4096, 2**20, "", "traces", "log", [], ["x"], {}, {"x": 1e308}, [{}, {}])


def spoil(source, target, random):
    """Returns what it did."""
    shutil.copy(source, target)
    with closing(sqlite3.connect(target, isolation_level=None)) as db:
        db.execute("PRAGMA synchronous = OFF")
        tables = {
            table: names.split(",")
            for table, names in db.execute("SELECT * FROM columns").fetchall()
            if db.execute(f"SELECT 1 FROM {table}").fetchone()
        }
        ways = [_set_values] * 6 + [_disorder_blocks, _set_fact]
        return [random.choice(ways)(db, tables, random) for _ in range(random.randint(1, 3))]


def _set_values(db, tables, random):
    table = random.choice(list(tables))
    at, value = random.randrange(len(tables[table])), random.choice(VALUES)
    share = random.choice((0.02, 0.5, 1))
    draws = np.random.default_rng(random.getrandbits(32))
    for block_id, data in db.execute(f"SELECT id, data FROM {table}").fetchall():
        columns = unpack(data, len(tables[table]))
        columns[at, draws.random(columns.shape[1]) < share] = value
        db.execute(f"UPDATE {table} SET data = ? WHERE id = ?", (pack(columns.T), block_id))
    return f"{table}.{tables[table][at]} = {value} in {share:.0%}"


def _disorder_blocks(db, tables, random):
    table = random.choice(list(tables))
    statement = random.choice(
        (
            f"INSERT INTO {table} SELECT NULL, last_step, data FROM {table}",
            f"DELETE FROM {table} WHERE id % 2",
            f"DELETE FROM {table}",
            f"UPDATE {table} SET id = -id",
            f"UPDATE {table} SET last_step = {random.choice(VALUES)}",
            f"UPDATE {table} SET last_step = 'text'",
        )
    )
    db.execute(statement)
    return statement


def _set_fact(db, tables, random):
    (name,) = random.choice(db.execute("SELECT name FROM facts ORDER BY name").fetchall())
    text = json.dumps(random.choice(FACT_VALUES))
    db.execute("UPDATE facts SET json = ? WHERE name = ?", (text, name))
    return f"the fact {name} = {text}"
