//! `madsweep doctor`.

use std::path::{Path, PathBuf};

use agent::query::{self, Client};
use agent::transport::sysfs::{Host, HostPort};
use agent::transport::{Endpoint, OpenError, Transport, check_uring};
use analyzers::table::Table;
use anyhow::{Result, bail};
use mad_codec::link::{PortState, Technology};
use mad_codec::smp::{Path as Hops, Route};
use mad_codec::{NodeType, header, opa, pma};
use rustix::fs::{Access, access, statvfs};

use crate::fabric::FabricArgs;
use crate::render::{self, Format};
use crate::{sweeping, text};

const GIGABYTE: u64 = 1_000_000_000;
const LARGEST_RECEIVE_QUEUE: usize = 8192;

#[derive(clap::Args)]
pub struct Args {
    /// Also check that a store can be written here
    #[arg(long, value_name = "DIR")]
    store: Option<PathBuf>,
    /// The subnet's M_Key
    #[arg(long, value_name = "KEY", value_parser = sweeping::m_key)]
    m_key: Option<u64>,
    /// Print a row for each check
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    #[command(flatten)]
    fabric: FabricArgs,
}

#[derive(Debug, PartialEq)]
enum Verdict {
    Fine(String),
    /// It works, and could work better. With the remedy.
    Warning(String, String),
    Failed(String, String),
}

use Verdict::{Failed, Fine, Warning};

type Checks = Vec<(&'static str, Verdict)>;

impl Verdict {
    /// From an error that gives its cause, and then after a semicolon its remedy.
    fn of_error(error: impl ToString, remedy: &str) -> Verdict {
        let words = error.to_string();
        let (cause, own) = words.split_once("; ").unwrap_or((&words, remedy));
        Failed(cause.to_owned(), own.to_owned())
    }

    fn parts(&self) -> (&'static str, &str, Option<&str>) {
        match self {
            Fine(found) => ("ok", found, None),
            Warning(found, remedy) => ("warning", found, Some(remedy)),
            Failed(found, remedy) => ("failed", found, Some(remedy)),
        }
    }
}

pub fn run(args: Args) -> Result<()> {
    let endpoint = args.fabric.endpoint()?;
    let mut checks = match &endpoint {
        Endpoint::Umad { device, port } => host(&Host::system(), device.as_deref(), *port),
        _ => Checks::new(),
    };
    let fails = |checks: &Checks| checks.iter().filter(|(_, verdict)| matches!(verdict, Failed(..))).count();
    let has_link = fails(&checks) == 0;
    match endpoint.open(args.fabric.io(), &query::limits(None)) {
        Ok((mut transport, words)) => {
            checks.push(("access", Fine(format!("opened {words}"))));
            checks.extend(
                has_link.then(|| fabric(transport.as_mut(), args.m_key.unwrap_or(0))).into_iter().flatten(),
            );
        }
        Err(OpenError::NoPort(_) | OpenError::NotManagement(_)) => {}
        Err(error) => checks.push(("access", Verdict::of_error(error, "see the kernel's log"))),
    }
    checks.push(("io_uring", uring()));
    checks.extend(args.store.as_deref().map(|dir| ("store", store(dir))));
    print(&checks, args.format)?;
    match fails(&checks) {
        0 => Ok(()),
        count => bail!("{count} check(s) failed"),
    }
}

fn print(checks: &Checks, format: Option<Format>) -> Result<()> {
    let Some(format) = format else {
        return checks.iter().try_for_each(|(check, verdict)| {
            let (status, found, remedy) = verdict.parts();
            let remedy = remedy.map(|remedy| format!("{:24}to mend: {}\n", "", text::safe(remedy)));
            render::out(format_args!(
                "{status:9}{check:15}{}\n{}",
                text::safe(found),
                remedy.unwrap_or_default()
            ))
        });
    };
    let mut table = Table::new(checks);
    table
        .column("check", |(check, _)| *check)
        .column("status", |(_, verdict)| verdict.parts().0)
        .column("found", |(_, verdict)| verdict.parts().1)
        .column("remedy", |(_, verdict)| verdict.parts().2);
    render::print(&table.finish(), format)
}

/// What sysfs says.
fn host(host: &Host, device: Option<&str>, number: Option<u8>) -> Checks {
    let port = match host.choose(device, number) {
        Ok(chosen) => chosen.general,
        Err(error) => return vec![("device", Verdict::of_error(error, "load the adapter's driver"))],
    };
    let usual_sm = if port.technology == Technology::OmniPath { "opafm" } else { "opensm" };
    let start_sm = || format!("start a subnet manager, such as {usual_sm}, on some node of the subnet");
    let state = format!("the port is {}", port.state.name());
    let state = match port.state {
        PortState::Active => Fine(state),
        other if other.is_linked() => Failed(state, start_sm()),
        _ => Failed(
            state,
            "check its cable and the switch's port, or choose another with -C and -P".to_owned(),
        ),
    };
    let manager = match port.sm_lid {
        Some(lid) => Fine(format!("at LID {lid}")),
        None => Failed("none has reached this port".to_owned(), start_sm()),
    };
    let slots = host.receive_queue();
    let queue = format!("{slots} slots, for a window of {}", slots / 2);
    let queue = match slots {
        LARGEST_RECEIVE_QUEUE.. => Fine(queue),
        _ => Warning(
            queue,
            format!(
                "on a large fabric, put `options ib_core recv_queue_size={LARGEST_RECEIVE_QUEUE}` in /etc/modprobe.d/ib_core.conf and reboot"
            ),
        ),
    };
    let device =
        Fine(format!("{port}, {}, GUID {}, at {}", port.technology.name(), port.guid, port.node.display()));
    vec![
        ("device", device),
        ("port", state),
        ("sm", manager),
        ("p_key", pkey(&port)),
        ("receive_queue", queue),
    ]
}

fn pkey(port: &HostPort) -> Verdict {
    let index = |key: u16| port.pkeys.iter().position(|&each| each == key);
    let remedy = || {
        format!(
            "make port {} a full member of the default partition, in the subnet manager's partitions",
            port.guid
        )
    };
    match (index(0xffff), index(0x7fff)) {
        _ if port.lacks_management_key() => Verdict::of_error(OpenError::NotManagement(port.to_string()), ""),
        (Some(index), _) => Fine(format!("a full member of the default partition, at index {index}")),
        (_, Some(_)) => Warning(
            "a limited member of the default partition, to whom other limited members do not answer"
                .to_owned(),
            remedy(),
        ),
        _ => Failed("no member of the default partition".to_owned(), remedy()),
    }
}

/// Asks the nearest node an SMP and the local port a counter request: the two things that a sweep sends.
fn fabric(transport: &mut dyn Transport, m_key: u64) -> Checks {
    let mut client = Client::new(transport, query::limits(Some(agent::SECOND / 4)), m_key);
    let nearest = client.node_info(Route::Directed(Hops::LOCAL)).and_then(|local| {
        match Hops::LOCAL.then(local.local_port) {
            Some(path) if local.node_type != NodeType::Switch => client.node_info(Route::Directed(path)),
            _ => Ok(local),
        }
    });
    let smps = match nearest {
        Ok(node) => Fine(format!("{} {} answers", node.node_type.name(), node.guid)),
        Err(_) => Failed(
            "the nearest node does not answer".to_owned(),
            "give the subnet's M_Key with --m-key, or where SMPs are blocked run with --discover sa"
                .to_owned(),
        ),
    };
    let answer = client.standing().and_then(|ours| {
        let (to, mut request) = (query::Destination { lid: ours.lid, sl: 0 }, [0; mad_codec::MAD_BYTES]);
        if client.technology() == Technology::OmniPath {
            let ports = [ours.number].into_iter().collect();
            opa::pma::Get { block: opa::pma::Block::Data, ports, vl_mask: 0 }.encode(&mut request);
            return client.omni_path_pma(to, request).map(drop);
        }
        pma::encode_request(&mut request, header::method::GET, pma::attribute::CLASS_PORT_INFO, 0);
        client.pma(to, &[request]).map(drop)
    });
    let counters = match answer {
        Ok(_) => Fine("the local port's PMA answers".to_owned()),
        Err(error) => Verdict::of_error(error, "check the port's P_Keys"),
    };
    vec![("smp", smps), ("pma", counters)]
}

fn uring() -> Verdict {
    match check_uring() {
        Ok(()) => Fine("the kernel gives a ring".to_owned()),
        Err(error) => Warning(
            format!("the kernel refuses a ring ({error}), so poll is used"),
            "poll is about as fast; for io_uring, check the sysctl kernel.io_uring_disabled and any seccomp filter".to_owned(),
        ),
    }
}

fn store(dir: &Path) -> Verdict {
    let there = dir.ancestors().find(|folder| folder.exists()).unwrap_or(Path::new("."));
    let remedy = || "give this user the directory, or choose another with --store".to_owned();
    if !there.is_dir() {
        return Failed(format!("{} is not a directory", there.display()), remedy());
    }
    let free = access(there, Access::WRITE_OK | Access::EXEC_OK).and_then(|()| statvfs(there));
    match free.map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize)) {
        Err(error) => Failed(format!("cannot write to {}: {error}", there.display()), remedy()),
        Ok(free) if free < GIGABYTE => Warning(
            format!("only {} MB are free", free / 1_000_000),
            "make room, and limit the history with --keep".to_owned(),
        ),
        Ok(free) => Fine(format!("{} is writable, with {} GB free", there.display(), free / GIGABYTE)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn statuses(state: &str, sm_lid: &str, pkey: &str) -> Vec<&'static str> {
        let root = tempfile::tempdir().unwrap();
        let port = "sys/class/infiniband/mlx5_0/ports/1";
        let files = [
            ("sys/class/infiniband_mad/umad0/ibdev".to_owned(), "mlx5_0"),
            ("sys/class/infiniband_mad/umad0/port".to_owned(), "1"),
            (format!("{port}/gids/0"), "fe80:0000:0000:0000:0002:c903:00a0:0011"),
            (format!("{port}/state"), state),
            (format!("{port}/sm_lid"), sm_lid),
            (format!("{port}/pkeys/0"), pkey),
        ];
        for (path, text) in files {
            std::fs::create_dir_all(root.path().join(&path).parent().unwrap()).unwrap();
            std::fs::write(root.path().join(path), text).unwrap();
        }
        host(&Host::at(root.path()), None, None).iter().map(|(_, verdict)| verdict.parts().0).collect()
    }

    #[test]
    fn each_fault_of_a_host_fails_its_own_check() {
        assert_eq!(statuses("4: ACTIVE", "0x1", "0xffff"), ["ok", "ok", "ok", "ok", "warning"]);
        assert_eq!(statuses("2: INIT", "0x0", "0x7fff"), ["ok", "failed", "failed", "warning", "warning"]);
        assert_eq!(statuses("1: DOWN", "0x1", "0x8001"), ["ok", "failed", "ok", "failed", "warning"]);
        assert!(
            matches!(&host(&Host::at("/nonexistent"), None, None)[..], [("device", Failed(_, remedy))] if remedy.contains("driver"))
        );
        assert!(matches!(store(Path::new("/dev/null/history")), Failed(..)));
    }
}
