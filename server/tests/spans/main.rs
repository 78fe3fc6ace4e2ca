//! Questions about spans, against sums over the single sweeps.

mod jobs;
mod pa;
mod world;

use arrow::array::RecordBatch;
use madsweep_server::{ApiError, Request, Source};
use serde_json::Value;

/// The pairs in words such as `pa/focus select=integrity limit=3`, after the route.
fn parameters(words: &str) -> (&str, Vec<(String, String)>) {
    let mut words = words.split_whitespace();
    let route = words.next().unwrap();
    let pair = |word: &str| {
        let (key, value) = word.split_once('=').unwrap();
        (key.to_owned(), value.to_owned())
    };
    (route, words.map(pair).collect())
}

fn ask(source: &Source, words: &str) -> Result<RecordBatch, ApiError> {
    let (route, parameters) = parameters(words);
    source.answer(&Request::parse(route, parameters)?)
}

fn rows(batch: &RecordBatch) -> Vec<Value> {
    serde_json::from_str(&model::table::json(batch)).unwrap()
}

fn notes(batch: &RecordBatch) -> String {
    Vec::from_iter(model::notes::of(batch)).join("\n")
}
