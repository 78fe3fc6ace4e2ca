"""Times PA queries for the group All in DuckDB, on one thread, over a store's newest sweep held in memory.

Usage: duckdb_queries.py STORE. Prints each query's rows and times as JSON.
"""

import json
import sys
import time

import duckdb

# DuckDB gets what madsweep has: rows in natural order, each with the number of its neighbour's.
LOAD = """
CREATE TABLE ports AS
WITH samples AS (FROM read_parquet($store || '/samples/*/*/*.parquet')),
topology AS (
    FROM read_parquet($store || '/topology/*/*/*.parquet')
    QUALIFY row_number() OVER (PARTITION BY guid, port ORDER BY sweep DESC) = 1
),
numbered AS (
    SELECT row_number() OVER (ORDER BY lid, port)::INTEGER AS id, samples.*, guid_hex, peer_guid, peer_port,
        capacity_bytes_per_second AS capacity
    FROM samples JOIN topology USING (guid, port) WHERE samples.sweep = (SELECT max(sweep) FROM samples)
)
SELECT own.*, peer.id AS peer FROM numbered own
JOIN numbered peer ON (peer.guid, peer.port) = (own.peer_guid, own.peer_port) ORDER BY own.id
"""

PAIRS = "FROM ports a JOIN ports b ON b.id = a.peer"


def rate(near: str, far: str, what: str) -> str:
    return f"greatest({near}.xmit_{what} * 1e6 / {near}.interval_us, {far}.rcv_{what} * 1e6 / {far}.interval_us)"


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
            least(9, floor(10 * bytes / a.capacity)) AS bucket {PAIRS})"""


def errors() -> str:
    thresholds = {"integrity": 100, "congestion": 100, "security": 10, "routing": 100}
    maxima = [f"max({name}) AS {name}_max" for name in [*thresholds, "utilization", "discards"]]
    indices = [f"least(4, 4 * {name} // {limit}) AS {name}_bucket" for name, limit in thresholds.items()]
    buckets = [f"count(*) FILTER ({name}_bucket = {n}) AS {name}_bucket_{n}" for name in thresholds for n in range(5)]
    return f"""SELECT {", ".join(maxima + buckets)} FROM (
        SELECT {integrity("a", "b")} AS integrity,
            80000 * a.xmit_wait // (8 * a.xmit_wait + a.xmit_bytes) AS congestion,
            a.xmit_constraint_errors + b.rcv_constraint_errors AS security,
            a.rcv_switch_relay_errors AS routing,
            {utilization("a", "b")} AS utilization,
            1000 * a.xmit_discards // (a.xmit_discards + a.xmit_packets) AS discards,
            {", ".join(indices)} {PAIRS})"""


def focus(near: str, far: str) -> str:
    return f"""SELECT a.guid_hex AS guid, a.port, {near} AS value, {far} AS peer_value {PAIRS}
        WHERE a.id < a.peer ORDER BY greatest(value, peer_value) DESC, a.id LIMIT 20"""


def main() -> None:
    database = duckdb.connect(config={"threads": 1})
    database.execute("SET enable_progress_bar = false")
    database.execute(LOAD, {"store": sys.argv[1]})
    queries = {
        "traffic": traffic(),
        "errors": errors(),
        "focus integrity": focus(integrity("a", "b"), integrity("b", "a")),
        "focus utilization": focus(utilization("a", "b"), utilization("b", "a")),
    }
    results = {}
    for name, sql in queries.items():
        times = []
        for _ in range(21):
            started = time.perf_counter()
            rows = database.execute(sql).fetchall()
            times.append((time.perf_counter() - started) * 1e3)
        columns = [column[0] for column in database.description]
        results[name] = {"ms": times, "rows": [dict(zip(columns, row, strict=True)) for row in rows]}
    print(json.dumps(results))


if __name__ == "__main__":
    main()
