//! madsweep beside its peers and its floors. `benches/run [NAME...]` builds what this needs and runs it.

mod cost;
mod duckdb;
mod findings;
mod floor;
mod guest;
mod load;
mod measure;
mod otlp;
mod peers;
mod phy;
mod queries;
mod running;
mod scale;
mod spans;
mod topology;
mod verbs;
mod web;
mod whole_agent;

use std::process::{Command, ExitCode};

const ALL: [(&str, fn()); 22] = [
    ("ibsim", peers::on_ibsim),
    ("discovery", peers::discovery),
    ("model", peers::on_the_model),
    ("guest", guest::run),
    ("verbs", verbs::run),
    ("instructions", cost::run),
    ("scale", scale::time),
    ("clients", scale::clients),
    ("groups", scale::groups),
    ("findings", findings::run),
    ("phy", phy::run),
    ("queries", queries::run),
    ("hour", spans::hour),
    ("day", spans::day),
    ("year", spans::year),
    ("past", spans::past_sweep),
    ("jobs", spans::jobs),
    ("topology", topology::run),
    ("web", web::run),
    ("otlp", otlp::run),
    ("store", store),
    ("agent", whole_agent::run),
];

fn store() {
    for (ports, sweeps) in [("70000", "60"), ("500", "1000"), ("500", "10000")] {
        let dir = measure::scratch();
        println!("{ports} ports, {sweeps} sweeps");
        print!(
            "{}",
            rig::output_of(
                Command::new(measure::built("examples/store_load"))
                    .arg(dir.path())
                    .args([ports, sweeps])
            )
        );
    }
}

fn main() -> ExitCode {
    let names: Vec<String> = std::env::args()
        .skip(1)
        .filter(|name| name != "--bench")
        .collect();
    if names == [guest::INSIDE] {
        guest::inside();
        return ExitCode::SUCCESS;
    }
    if names == [verbs::INSIDE] {
        verbs::inside();
        return ExitCode::SUCCESS;
    }
    if let Some(unknown) = names
        .iter()
        .find(|name| ALL.iter().all(|(known, _)| known != name))
    {
        eprintln!(
            "there is no benchmark {unknown:?}; choose among {}",
            ALL.map(|(name, _)| name).join(", ")
        );
        return ExitCode::from(2);
    }
    println!(
        "Simulated trees have three ConnectX-7 for each ConnectX-5, Quantum-2 cores, and Quantum leaves \
         and spines. Each adapter takes two MADs a sweep. ibsim's devices are its own."
    );
    for (name, run) in ALL
        .into_iter()
        .filter(|(name, _)| names.is_empty() || names.iter().any(|each| each == name))
    {
        println!("\n== {name}");
        run();
    }
    ExitCode::SUCCESS
}
