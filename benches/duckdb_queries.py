"""Times PA queries for the group All in DuckDB, and prints each query's rows and times as JSON.

Usage: duckdb_queries.py STORE [QUESTION...]

Without a question, it asks about the store's newest sweep, held in memory, on one thread. A question is about
all of the store's sweeps, which are read from the files on all cores.
"""

import json
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import duckdb

SAMPLES = "read_parquet($store || '/samples/*/*/*.parquet')"
TOPOLOGY = "read_parquet($store || '/topology/*/*/*.parquet')"


def ports(samples: str) -> str:
    """DuckDB gets what madsweep has: rows in natural order, each with the number of its neighbour's."""
    return f"""
    WITH samples AS ({samples}),
    topology AS (FROM {TOPOLOGY} QUALIFY row_number() OVER (PARTITION BY guid, port ORDER BY sweep DESC) = 1),
    numbered AS MATERIALIZED (
        SELECT row_number() OVER (ORDER BY lid, port)::INTEGER AS id, samples.*, guid_hex, peer_guid, peer_port,
            capacity_bytes_per_second AS capacity
        FROM samples JOIN topology USING (guid, port)
    )
    SELECT own.*, peer.id AS peer FROM numbered own
    JOIN numbered peer ON (peer.guid, peer.port) = (own.peer_guid, own.peer_port) ORDER BY own.id"""


PAIRS = "FROM ports a JOIN ports b ON b.id = a.peer"


# One sweep's rate is the greater of what the two ends counted. Over a span, the neighbour only stands in.
EITHER_END = "coalesce" if sys.argv[2:] else "greatest"


def rate(near: str, far: str, what: str) -> str:
    return f"{EITHER_END}({near}.xmit_{what} * 1e6 / {near}.interval_us, {far}.rcv_{what} * 1e6 / {far}.interval_us)"


def utilization(near: str, far: str) -> str:
    return f"{rate(near, far, 'bytes')} * 1e3 / {near}.capacity"


def integrity(near: str, far: str) -> str:
    return f"""100 * ({near}.rcv_errors + {near}.local_link_integrity_errors + {far}.excessive_buffer_overruns)
        + 25 * ({near}.link_downed + {near}.link_error_recovery) + {near}.symbol_errors"""


def traffic() -> str:
    functions = {"total": "sum", "avg": "avg", "min": "min", "max": "max"}
    spreads = [f"{f}({w}) AS {w}_per_second_{name}" for w in ("bytes", "packets") for name, f in functions.items()]
    buckets = [f"count(*) FILTER (bucket = {n}) AS utilization_bucket_{n}" for n in range(10)]
    return f"""SELECT count(*) AS ports, {", ".join(spreads + buckets)} FROM (
        SELECT {rate("a", "b", "bytes")} AS bytes, {rate("a", "b", "packets")} AS packets,
            if(bytes IS NULL, NULL, least(9, floor(10 * bytes / a.capacity))) AS bucket {PAIRS})"""


def errors() -> str:
    thresholds = {"integrity": 100, "congestion": 1000, "security": 10, "routing": 100}
    maxima = [f"max({name}) AS {name}_max" for name in [*thresholds, "utilization", "discards"]]
    indices = [f"least(4, 4 * {name} // {limit}) AS {name}_bucket" for name, limit in thresholds.items()]
    buckets = [f"count(*) FILTER ({name}_bucket = {n}) AS {name}_bucket_{n}" for name in thresholds for n in range(5)]
    return f"""SELECT {", ".join(maxima + buckets)} FROM (
        SELECT {integrity("a", "b")} AS integrity,
            80000 * a.xmit_wait // greatest(1, 8 * a.xmit_wait + a.xmit_bytes) AS congestion,
            a.xmit_constraint_errors + b.rcv_constraint_errors AS security,
            a.rcv_switch_relay_errors AS routing,
            {utilization("a", "b")} AS utilization,
            1000 * a.xmit_discards // greatest(1, a.xmit_discards + a.xmit_packets) AS discards,
            {", ".join(indices)} {PAIRS})"""


def focus(near: str, far: str) -> str:
    return f"""SELECT a.guid_hex AS guid, a.port, {near} AS value, {far} AS peer_value {PAIRS}
        WHERE a.id < a.peer ORDER BY greatest(value, peer_value) DESC, a.id LIMIT 20"""


def answer(database: duckdb.DuckDBPyConnection, run: Callable[[], list[Any]], times: int) -> dict[str, Any]:
    database.execute("SET enable_progress_bar = false")
    milliseconds = []
    for _ in range(times):
        started = time.perf_counter()
        rows = run()
        milliseconds.append((time.perf_counter() - started) * 1e3)
    columns = [column[0] for column in database.description]
    return {"ms": milliseconds, "rows": [dict(zip(columns, row, strict=True)) for row in rows]}


def of_newest_sweep(store: str) -> dict[str, Any]:
    database = duckdb.connect(config={"threads": 1})
    database.execute("SET enable_progress_bar = false")
    newest = f"FROM {SAMPLES} WHERE sweep = (SELECT max(sweep) FROM {SAMPLES})"
    database.execute(f"CREATE TABLE ports AS {ports(newest)}", {"store": store})
    queries = {
        "traffic": traffic(),
        "errors": errors(),
        "focus integrity": focus(integrity("a", "b"), integrity("b", "a")),
        "focus utilization": focus(utilization("a", "b"), utilization("b", "a")),
    }

    def run(sql: str) -> list[Any]:
        return database.execute(sql).fetchall()

    return {name: answer(database, partial(run, sql), 21) for name, sql in queries.items()}


def of_span(store: str, question: str) -> dict[str, Any]:
    database = duckdb.connect()

    def summed(units: list[str], sql: str) -> list[Any]:
        columns = ["interval_us", *(f"{way}_{unit}" for way in ("xmit", "rcv") for unit in units)]
        sums = ", ".join(f"sum({column})::BIGINT AS {column}" for column in columns)
        samples = f"SELECT guid, port, {sums} FROM {SAMPLES} GROUP BY ALL"
        return database.execute(f"WITH ports AS MATERIALIZED ({ports(samples)}) {sql}", {"store": store}).fetchall()

    def of_host() -> list[Any]:
        # With the GUID as a constant, DuckDB passes over the row groups that lack it.
        find = f"SELECT guid FROM {TOPOLOGY} WHERE name = $name LIMIT 1"
        [(guid,)] = database.execute(find, {"store": store, "name": f"{question.split()[-1]} mlx5_0"}).fetchall()
        sums = "sum(xmit_bytes)::BIGINT AS xmit_bytes, sum(rcv_bytes)::BIGINT AS rcv_bytes"
        return database.execute(f"SELECT {sums} FROM {SAMPLES} WHERE guid = {guid}::UBIGINT", {"store": store}).fetchall()

    runs: dict[str, Callable[[], list[Any]]] = {
        "traffic": partial(summed, ["bytes", "packets"], traffic()),
        "focus utilization": partial(summed, ["bytes"], focus(utilization("a", "b"), utilization("b", "a"))),
    }
    return answer(database, of_host if "--hosts" in question else runs[question], 5)


def main() -> None:
    store, *questions = sys.argv[1:]
    answers = {question: of_span(store, question) for question in questions}
    print(json.dumps(answers or of_newest_sweep(store)))


if __name__ == "__main__":
    main()
