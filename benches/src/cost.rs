//! What the sweep's own thread spends on a MAD, from the request to the finished column.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::fs;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::Arc;

use agent::discovery::Labels;
use agent::sweep::{Link, Settings, Sweeper};
use agent::transport::{Endpoint, Io};
use model::Ledger;
use rig::output_of;
use sim::{Fabric, Scenario};

use crate::load;
use crate::measure::{built, mads_sent, scratch};

const RADIX: u8 = 16;

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[allow(unsafe_code)]
// SAFETY: every call goes to the system's allocator as it is.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: likewise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// The first thread's instructions in a run of `count` sweeps, and the MADs that it sent. Valgrind
/// cannot wait in io_uring, and crashes in the vDSO's `getcpu`, which `--cpu` avoids.
fn instructions(count: u32) -> (f64, f64) {
    let dir = scratch();
    let mut command = Command::new("valgrind");
    command
        .current_dir(&dir)
        .args([
            "--tool=callgrind",
            "--separate-threads=yes",
            "--callgrind-out-file=out",
        ])
        .arg(built("madsweep"));
    let spec = load::spec(RADIX);
    let flags = format!(
        "run --fabric sim:{spec} --io poll --cpu 0 --interval 0 --timeout 30s --smp-rate 2 --format json --count {count}"
    );
    let report = output_of(command.args(flags.split(' ')));
    let profile = fs::read_to_string(dir.path().join("out-01")).unwrap();
    let total = profile
        .lines()
        .find_map(|line| line.strip_prefix("totals: "))
        .unwrap();
    (total.parse().unwrap(), mads_sent(&report))
}

fn allocations() -> u64 {
    let ((ours, theirs), fabric) = (
        UnixStream::pair().unwrap(),
        Fabric::new(&Scenario::load(&load::spec(RADIX)).unwrap()),
    );
    std::thread::spawn(move || sim::serve_stream(fabric, theirs));
    let endpoint = Endpoint::Stream {
        socket: Arc::new(ours),
        receive_queue: 512,
        technology: Default::default(),
        guid: Default::default(),
    };
    let settings = Settings::default();
    let (mut transport, _) = endpoint.open(Some(Io::Uring), &settings.limits).unwrap();
    let mut sweeper = Sweeper::new(
        transport.as_ref(),
        settings,
        Labels::default(),
        Ledger::default(),
    );
    let link = &mut Link {
        transport: transport.as_mut(),
        go_on: &mut |_| true,
    };
    sweeper.discover(link).unwrap();
    let mut sweep = |id: u64| {
        ALLOCATIONS.set(0);
        sweeper.sweep(link, id).unwrap();
        ALLOCATIONS.get()
    };
    for id in 1..4 {
        _ = sweep(id);
    }
    sweep(4)
}

pub fn run() {
    let (short_run, few_mads) = instructions(3);
    let (long_run, more_mads) = instructions(13);
    let mads = more_mads - few_mads;
    println!("{:.0} instructions a MAD", (long_run - short_run) / mads);
    println!(
        "{} allocations in a sweep of {:.0} MADs",
        allocations(),
        mads / 10.0
    );
}
