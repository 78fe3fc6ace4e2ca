//! Runs inside the guest. `hca serve SPEC` puts the simulator behind the test adapter, and
//! `hca COMMAND` gives that server an order.

mod device;

use std::error::Error;
use std::io::{self, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::{Duration, Instant};

use device::Device;
use mad_codec::NodeType;
use mad_codec::header::class;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use sim::{DropCause, Fabric, Fault, Scenario};

const SOCKET: &str = "/run/hca";
const DROPS: &str = "/sys/module/testhca/parameters/drops";
/// How late the kernel may hear of a scenario's fault at an idle port.
const LONGEST_SLEEP: Duration = Duration::from_millis(50);
/// As an adapter coalesces its interrupts. Waking for each reply would leave others no time to run.
const SHORTEST_SLEEP: Duration = Duration::from_micros(200);

fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["serve", spec] => serve(&Scenario::load(spec).map_err(|error| error.to_string())?),
        [order @ ("pull" | "plug" | "down" | "up" | "stats" | "gids" | "qp1")] => {
            let mut server = UnixStream::connect(SOCKET)?;
            server.write_all(order.as_bytes())?;
            server.shutdown(Shutdown::Write)?;
            Ok(io::copy(&mut server, &mut io::stdout()).map(drop)?)
        }
        _ => Err("usage: hca serve SPEC | pull | plug | down | up | stats | gids | qp1".into()),
    }
}

fn serve(scenario: &Scenario) -> Result<(), Box<dyn Error>> {
    let mut fabric = Fabric::new(scenario);
    fabric.unlimit_receive_queues();
    let own = fabric.node_info(fabric.local());
    if (own.node_type, own.local_port) != (NodeType::Adapter, 1) {
        return Err("the test adapter has only a port 1; put the scenario's agent on one".into());
    }
    let node = own.guid;
    let port = own.local_port;
    let orders = UnixListener::bind(SOCKET)?;
    let start = Instant::now();
    let mut device = Device::plug(&fabric)?;
    device.exchange(&mut fabric, start.elapsed())?;
    let mut device = Some(device);
    println!("ready");

    loop {
        let sleep = fabric
            .next_due()
            .map_or(LONGEST_SLEEP, |due| due.saturating_sub(start.elapsed()));
        let mut fds = vec![PollFd::new(&orders, PollFlags::IN)];
        fds.extend(
            device
                .as_ref()
                .map(|device| PollFd::new(&device.file, PollFlags::IN)),
        );
        poll(
            &mut fds,
            Some(&Timespec::try_from(
                sleep.clamp(SHORTEST_SLEEP, LONGEST_SLEEP),
            )?),
        )?;

        // The client returns when this closes, which is after the kernel has been told.
        let mut client = if fds[0].revents().is_empty() {
            None
        } else {
            Some(orders.accept()?.0)
        };
        let now = start.elapsed();
        if let Some(client) = &mut client {
            match io::read_to_string(&mut *client)?.as_str() {
                "pull" => device = None,
                "plug" if device.is_none() => device = Some(Device::plug(&fabric)?),
                "down" => fabric.apply(
                    now,
                    Fault::LinkDown {
                        node,
                        port,
                        counted: true,
                    },
                ),
                "up" => fabric.apply(
                    now,
                    Fault::LinkUp {
                        node,
                        port,
                        resets_errors: false,
                    },
                ),
                "stats" => {
                    if let Some(device) = &mut device {
                        writeln!(
                            client,
                            "verbs_mads {}",
                            std::mem::take(&mut device.verbs_mads)
                        )?;
                    }
                    report(&mut fabric, client)?;
                }
                "qp1" => {
                    if let Some(device) = &mut device {
                        device.odd_lids_answer_qp1 = true;
                    }
                }
                "gids" => {
                    for ((lid, class), guid) in device.iter().flat_map(|device| &device.gids) {
                        writeln!(client, "{class} {lid} {guid}")?;
                    }
                }
                _ => {}
            }
        }
        match &mut device {
            Some(device) => device.exchange(&mut fabric, now)?,
            None => fabric.deliver(now, |_| {}),
        }
    }
}

fn report(fabric: &mut Fabric, to: &mut impl Write) -> io::Result<()> {
    let stats = fabric.stats();
    let is_smp = |class, _, _| matches!(class, class::SMP_DIRECTED | class::SMP_LID_ROUTED);
    writeln!(to, "smps {}", stats.count(is_smp))?;
    writeln!(
        to,
        "pma_mads {}",
        stats.count(|class, _, _| class == class::PMA)
    )?;
    writeln!(
        to,
        "vendor_mads {}",
        stats.count(|class, _, _| class == class::NVIDIA)
    )?;
    writeln!(to, "harmful {}", fabric.harm().len())?;
    writeln!(to, "sets {}", stats.sets())?;
    writeln!(to, "peak_outstanding_smps {}", stats.peak_outstanding_smps)?;
    writeln!(to, "peak_outstanding_pma {}", stats.peak_outstanding_pma)?;
    // The kernel asks for the SA by itself, and there may be none.
    let drops = stats
        .drops
        .iter()
        .filter(|&(&cause, _)| cause != DropCause::NoListener);
    writeln!(
        to,
        "fabric_drops {}",
        drops.map(|(_, count)| count).sum::<u64>()
    )?;
    write!(
        to,
        "receive_queue_drops {}",
        std::fs::read_to_string(DROPS)?
    )?;
    fabric.reset_stats();
    std::fs::write(DROPS, "0")
}
