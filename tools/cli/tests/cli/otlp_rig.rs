//! What the tests of exported metrics share.

use std::collections::{BTreeMap, HashMap};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;

use jiff::Timestamp;
use mad_codec::Counter;
use store::Reader;

use crate::common::{Running, madsweep};

pub fn free_address() -> SocketAddr {
    TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
}

/// Starts a server, and waits until it listens at `address`.
pub fn serve(command: &mut Command, address: SocketAddr) -> Running {
    let server = Running::start(command);
    rig::wait_until(&format!("{command:?} listens"), || {
        TcpStream::connect(address).is_ok()
    });
    server
}

/// `madsweep run` on a simulated fabric, once a second.
pub fn agent(spec: &str, store: &Path) -> Command {
    let mut command = madsweep([
        "run",
        "--interval",
        "1s",
        "--fabric",
        &format!("sim:{spec}"),
        "--store",
    ]);
    command.arg(store).env_clear();
    command
}

/// By each stored sweep's start in Unix microseconds, then by `hw.id`: the bytes sent since the first.
pub fn bytes_sent(store: &Path) -> BTreeMap<i64, HashMap<String, f64>> {
    let mut by_sweep = BTreeMap::new();
    let mut totals = HashMap::new();
    for image in Reader::open(store, None)
        .unwrap()
        .span(Timestamp::UNIX_EPOCH, Timestamp::now())
    {
        let image = image.unwrap();
        for (row, key) in image.topology.keys().iter().enumerate() {
            let delta = image.samples.delta(row, Counter::XmitBytes).unwrap_or(0);
            *totals.entry(key.to_string()).or_default() += delta as f64;
        }
        by_sweep.insert(image.info.started.as_microsecond(), totals.clone());
    }
    assert!(
        totals.values().any(|&bytes| bytes > 0.0),
        "the fabric carried nothing"
    );
    by_sweep
}
