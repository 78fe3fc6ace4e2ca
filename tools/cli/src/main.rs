//! The `madsweep` command.

// `print!` and `eprint!` panic on a closed pipe; `render` has what to use instead.
#![deny(clippy::print_stdout, clippy::print_stderr)]

mod commands;
mod fabric;
mod help;
mod listen;
mod live;
mod name_map;
mod plans;
mod render;
mod row;
mod source;
mod sweeping;
mod text;

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use commands::*;

const FIRST_STEPS: &str = "Start with `madsweep demo`, which needs no fabric. On a real one, run `madsweep doctor`, \
                           then `madsweep run --count 3`.";

/// Sweeps the port counters of an InfiniBand or Omni-Path fabric into Arrow, Parquet and OpenTelemetry.
#[derive(Parser)]
#[command(name = "madsweep", version, after_help = FIRST_STEPS)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Sweep a simulated fabric for a few seconds, and show what was found
    Demo(demo::Args),
    /// Read every port's counters at an interval, and store, export or serve them
    Run(Box<run::Args>),
    /// Print the topology, as ibnetdiscover does
    Discover(discover::Args),
    /// Check the cabling, list its changes, trace a path, or write Slurm's topology.conf
    Topology(topology::Args),
    /// Ask about a sweep or a span: traffic, errors, the worst links, ports' counters
    Pa(pa::Args),
    /// Show one port's rates and errors over time
    History(history::Args),
    /// Name the faults in a span of history
    Diagnose(diagnose::Args),
    /// Say whether hosts' links are fit for a job
    Health(health::Args),
    /// Rank jobs by their traffic, wait and errors
    Jobs(jobs::Args),
    /// List the links and hosts with the most findings over weeks
    Offenders(offenders::Args),
    /// Mark findings as known, for a time
    Silence(silence::Args),
    /// Close findings as repaired or retired
    Close(close::Args),
    /// Show each port's bit error rates and FEC, worst first
    Phy(phy::Args),
    /// List the devices with their firmware, or the cables with their serial numbers
    Inventory(phy::InventoryArgs),
    /// Watch a live agent or a store in the terminal
    Top(top::Args),
    /// Serve web pages that show a store
    Web(web::Args),
    /// Write one HTML page on a week, or on another span
    Report(report::Args),
    /// Query a node's subnet management agent, as smpquery does
    Smp(smp::Args),
    /// Query the subnet administrator, as saquery does
    Sa(sa::Args),
    /// Query a port's counters, as perfquery does
    Pma(pma::Args),
    /// Show the counters of ibacm, this host's address and route cache
    Acm(acm::Args),
    /// Inspect and maintain a store
    Store(store::Args),
    /// Check this host, and say what to fix
    Doctor(doctor::Args),
    /// Simulate a fabric
    Sim(sim::Args),
    /// Write the man pages and shell completions
    Generate(generate::Args),
}

/// Wrong usage that the argument parser cannot see. It ends the program with status 2.
#[derive(Debug)]
struct Usage(String);

impl std::fmt::Display for Usage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

/// What a check has found and printed. It ends the program with this status, and with no message.
#[derive(Clone, Copy, Debug)]
enum Checked {
    Unknown = 1,
    Fault = 3,
}

impl std::fmt::Display for Checked {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{self:?}")
    }
}

impl std::error::Error for Checked {}

fn main() -> ExitCode {
    let matches = help::by_task(Cli::command()).get_matches();
    let Cli { command } = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    // A failure to log would be reported on standard error too, with a panic if that is closed.
    let log = tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    // A terminal shows lines as they come, and the journal has its own clock.
    if io::stderr().is_terminal() || std::env::var_os("JOURNAL_STREAM").is_some() {
        log.without_time().init()
    } else {
        log.init()
    }
    let result = match command {
        Command::Demo(args) => demo::run(args),
        Command::Run(args) => run::run(*args),
        Command::Discover(args) => discover::run(args),
        Command::Topology(args) => topology::run(args),
        Command::Pa(args) => pa::run(args),
        Command::History(args) => history::run(args),
        Command::Diagnose(args) => diagnose::run(args),
        Command::Health(args) => health::run(args),
        Command::Jobs(args) => jobs::run(args),
        Command::Offenders(args) => offenders::run(args),
        Command::Silence(args) => silence::run(args),
        Command::Close(args) => close::run(args),
        Command::Phy(args) => phy::run(args),
        Command::Inventory(args) => phy::inventory(args),
        Command::Top(args) => top::run(args),
        Command::Web(args) => web::run(args),
        Command::Report(args) => report::run(args),
        Command::Smp(args) => smp::run(args),
        Command::Sa(args) => sa::run(args),
        Command::Pma(args) => pma::run(args),
        Command::Acm(args) => acm::run(args),
        Command::Store(args) => store::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Sim(args) => sim::run(args),
        Command::Generate(args) => generate::run(args),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            if let Some(&checked) = error.downcast_ref::<Checked>() {
                return ExitCode::from(checked as u8);
            }
            // Our errors state their causes themselves, so the chain would only repeat them.
            render::err(format_args!(
                "madsweep: {}\n",
                text::safe_lines(&error.to_string())
            ));
            ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
        }
    }
}
