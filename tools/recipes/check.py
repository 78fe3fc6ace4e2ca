#!/usr/bin/env python3
"""Run the recipes of docs/data.md over a store, and fail unless every engine gives DuckDB's answers.

Prints those answers as JSON.
"""

import argparse
import importlib
import json
import math
import os
import re
import sys
from datetime import datetime
from pathlib import Path
from typing import Any

import duckdb

MANUAL = Path(__file__).resolve().parents[2] / "docs/data.md"
QUESTIONS = ("busiest", "onset", "hosts")
# Only DuckDB and Spark have a recipe for the last.
WITH_JOBS = (*QUESTIONS, "job_traffic")

Answers = dict[str, list[dict[str, Any]]]


def recipe(engine: str, store: Path) -> str:
    """The code under an engine's heading, pointed at the store."""
    section = MANUAL.read_text(encoding="utf-8").split(f"\n## {engine}\n")[1].split("\n## ")[0]
    code = "\n".join(re.findall(r"```\w+\n(.*?)```", section, re.DOTALL))
    return code.replace("store/", f"{store}/")


def run_python(engine: str, store: Path) -> dict[str, Any]:
    names: dict[str, Any] = {}
    exec(recipe(engine, store), names)  # noqa: S102
    return names


def ask_duckdb(store: Path) -> Answers:
    database = duckdb.connect()
    database.execute(recipe("DuckDB", store))
    return {name: database.view(name).pl().to_dicts() for name in WITH_JOBS}


def ask_polars(store: Path) -> Answers:
    frames = run_python("Polars", store)
    return {name: frames[name].to_dicts() for name in QUESTIONS}


def ask_pandas(store: Path) -> Answers:
    frames = run_python("pandas", store)
    return {name: frames[name].to_dict("records") for name in QUESTIONS}


def ask_spark(store: Path) -> Answers:
    # Only this function needs Spark to be installed.
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    builder = importlib.import_module("pyspark.sql").SparkSession.builder.master("local-cluster[2,1,1024]")
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": "4",
        "spark.scheduler.minRegisteredResourcesRatio": "1",
        "spark.cores.max": "2",
    }
    spark = builder.config(map=settings).getOrCreate()
    frames = run_python("Spark", store)
    answers = {name: [row.asDict() for row in frames[name].collect()] for name in WITH_JOBS}
    # The driver is among them.
    executors = spark.sparkContext._jsc.sc().getExecutorMemoryStatus().size() - 1
    spark.stop()
    if executors != 2:
        sys.exit(f"Spark ran with {executors} executors, not 2")
    return answers


def same(ours: Any, theirs: Any) -> bool:
    if isinstance(ours, list):
        return len(ours) == len(theirs) and all(map(same, ours, theirs))
    if isinstance(ours, dict):
        return ours.keys() == theirs.keys() and all(same(ours[key], theirs[key]) for key in ours)
    if isinstance(ours, datetime):
        return bool(ours.timestamp() == theirs.timestamp())
    if isinstance(theirs, float) and not isinstance(ours, float):
        # A GUID or a count that has become a float may have lost digits.
        return False
    return math.isclose(ours, theirs) if isinstance(ours, float) else bool(ours == theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    parser.add_argument("--spark", action="store_true", help="also run Spark, with two executors")
    args = parser.parse_args()
    store = args.store.resolve()
    expected = ask_duckdb(store)
    engines = {"Polars": ask_polars, "pandas": ask_pandas}
    if args.spark:
        engines["Spark"] = ask_spark
    for engine, ask in engines.items():
        answers = ask(store)
        for name in answers:
            if not same(expected[name], answers[name]):
                sys.exit(f"{engine} differs from DuckDB in {name}:\n{answers[name]}\n{expected[name]}")
        print(f"{engine} gives DuckDB's answers", file=sys.stderr)
    print(json.dumps(expected, default=str))


if __name__ == "__main__":
    main()
