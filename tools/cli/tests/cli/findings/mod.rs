//! Findings as an operator meets them: in `diagnose`, `health`, the log and the alerts.

mod alerts;
mod cases;
mod on_call;

use serde_json::Value;

/// Each finding as `KIND STATE NAME`.
fn summary(findings: &[Value]) -> Vec<String> {
    let line = |finding: &Value| {
        ["kind", "state", "name"]
            .map(|column| finding[column].as_str().unwrap_or("-"))
            .join(" ")
    };
    findings.iter().map(line).collect()
}

fn case(name: &str) -> String {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/findings/cases");
    let text = std::fs::read_to_string(format!("{folder}/{name}.toml")).unwrap();
    if text.contains(".topo\"") {
        text.replacen("topology = \"", &format!("topology = \"{folder}/"), 1)
    } else {
        text
    }
}
