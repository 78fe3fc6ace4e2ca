//! The same questions, put to DuckDB.

use std::path::Path;
use std::process::Command;

use rig::output_of;
use serde_json::Value;

use crate::measure::Runs;

/// What `duckdb_queries.py` prints for a store and these further arguments.
pub fn ask(store: &Path, questions: &[&str]) -> Value {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/duckdb_queries.py");
    let mut python = Command::new("python3");
    serde_json::from_str(&output_of(python.arg(script).arg(store).args(questions))).unwrap()
}

/// The times of one of its answers, each of whose values must be in `ours`.
pub fn agreeing(answer: &Value, ours: &[Value]) -> Runs {
    let rows = answer["rows"].as_array().unwrap();
    assert!(!rows.is_empty());
    for (at, row) in rows.iter().enumerate() {
        for (column, theirs) in row.as_object().unwrap() {
            let ours = &ours[at][column];
            let numbers = theirs.as_f64().zip(ours.as_f64());
            let is_near = numbers.is_some_and(|(a, b)| (a - b).abs() <= a * 1e-9);
            assert!(
                is_near || theirs == ours,
                "row {at}, {column}: {theirs} and our {ours}"
            );
        }
    }
    let times = answer["ms"].as_array().unwrap().iter();
    times.filter_map(Value::as_f64).collect()
}
