//! Jobs, spans and several fabrics, as a user asks for them.

mod polling;
mod questions;
mod slurm;

use std::process::Command;

use serde_json::Value;

use crate::common::{Folder, Running, rows};

/// The job on `CULPRITS` sends to one of its hosts. That on `VICTIMS` sends to that host's neighbour, and
/// that on `BYSTANDERS` stays within its own leaf.
const CULPRITS: &str = "cn[00001-00012,00042]";
const VICTIMS: &str = "cn[00020,00043]";
const BYSTANDERS: &str = "cn[00101-00102]";
const ROOT: &str = "cn00042 mlx5_0";

fn congested() -> String {
    let flow = |from: usize, to: usize| {
        format!("[[flow]]\nfrom = 'cn{from:05} mlx5_0'\nto = 'cn{to:05} mlx5_0'\nlevel = 0.6\n")
    };
    let culprits = String::from_iter((1..=12).map(|host| flow(host, 42)));
    format!(
        "topology = 'fat-tree:8'\n{culprits}{}{}",
        flow(20, 43),
        flow(101, 102)
    )
}

/// One column of some rows, with spaces between its cells and `-` for null.
fn column(rows: &[Value], name: &str) -> String {
    let text = |row: &Value| match row.get(name).expect(name) {
        Value::Null => "-".to_owned(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    Vec::from_iter(rows.iter().map(text)).join(" ")
}

/// Starts an agent that listens on any port, and returns its address.
fn listening(command: &mut Command) -> (Running, String) {
    let flags = ["--listen", "127.0.0.1:0", "--token-file", "token"];
    let mut agent = Running::start(command.args(flags));
    let line = agent.wait_for("listening on http://");
    let address = line.rsplit("http://").next().unwrap().trim().to_owned();
    (agent, address)
}

/// The rows of a command, and none if it fails.
fn rows_if_any(command: &mut Command) -> Vec<Value> {
    let output = command.args(["--format", "json"]).output().unwrap();
    serde_json::from_slice(&output.stdout).unwrap_or_default()
}

#[track_caller]
fn of_store(folder: &Folder, words: &str) -> Vec<Value> {
    rows(folder.command(words).args(["--store", "store"]))
}
