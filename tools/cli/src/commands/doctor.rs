//! `madsweep doctor`.

mod outputs;
mod phy;
mod verbs;

use std::collections::HashSet;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use agent::discovery::Labels;
use agent::engine::Failure;
use agent::phy::Scope;
use agent::query::{self, Client, Destination};
use agent::service::Config;
use agent::sweep::{Link, Sweeper};
use agent::transport::sysfs::{Host, HostPort};
use agent::transport::{Endpoint, OpenError, Transport, check_uring};
use anyhow::{Result, bail};
use mad_codec::link::{PortState, Technology};
use mad_codec::{NodeType, header, opa, pma};
use model::table::Table;
use model::{Groups, Ledger, Port, Topology};

use crate::fabric::FabricArgs;
use crate::listen::address;
use crate::render::{self, Format};
use crate::sweeping::DiscoveryArgs;
use crate::sweeping::phy::Choice;
use crate::text;

/// So many groups are named in one line.
const NAMED_GROUPS: usize = 5;
const LARGEST_RECEIVE_QUEUE: usize = 8192;
/// The nodes whose PMA is tried, since any one may be at fault itself.
const PMA_TRIES: usize = 3;
/// In the second capability mask of a PMA.
const PM_KEY: u32 = 1;

// Each of these is also a flag of `run`, which is how they are laid over its config.
#[derive(clap::Args)]
pub struct Args {
    /// The config of `run`, to check the port, keys, groups and outputs that it names. Flags win
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Also check that a store can be written here
    #[arg(long, value_name = "DIR")]
    store: Option<PathBuf>,
    /// Also check that this address is free to listen on
    #[arg(long, value_name = "ADDR", value_parser = address)]
    listen: Option<SocketAddr>,
    /// Also send this OTLP/HTTP collector an empty export [default: $OTEL_EXPORTER_OTLP_ENDPOINT]
    #[arg(long, value_name = "URL")]
    otlp: Option<String>,
    /// Also read the link quality of one device of each model, and check that this clears no counter
    #[arg(long, value_name = "WHAT", ignore_case = true)]
    phy: Option<Choice>,
    /// Print a row for each check
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    #[command(flatten)]
    fabric: FabricArgs,
    #[command(flatten)]
    discovery: DiscoveryArgs,
}

impl Args {
    fn service(&self) -> Result<Config> {
        if let Some(path) = &self.config {
            let mut config = super::run::configured(path)?;
            // The trial takes some sweeps, so the default scope alone does not start it.
            if self.phy.is_none() && config.phy.scope == Scope::Standard {
                config.phy.scope = Scope::Off;
            }
            return Ok(config);
        }
        self.discovery.names()?;
        let (settings, endpoint) = self.discovery.settings(&self.fabric)?;
        Ok(Config {
            io: self.fabric.io(),
            store: self.store.clone(),
            api: self.listen.map(server::Settings::new),
            otlp: super::run::collector(self.otlp.as_deref(), None)?,
            phy: agent::phy::Settings {
                scope: self.phy.map_or(Scope::Off, Scope::from),
                ..Default::default()
            },
            ..Config::new(endpoint, settings)
        })
    }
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

    /// From words that have the remedy after a semicolon.
    fn warning(words: &str) -> Verdict {
        let (found, remedy) = words.split_once("; ").unwrap_or((words, ""));
        Warning(found.to_owned(), remedy.to_owned())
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
    let config = args.service()?;
    let mut checks = match &config.endpoint {
        Endpoint::Host { device, port, .. } => host(&Host::system(), device.as_deref(), *port),
        _ => Checks::new(),
    };
    if matches!(config.endpoint, Endpoint::Host { verbs: true, .. }) {
        checks.retain(|(check, _)| *check != "receive_queue");
    }
    let fails = |checks: &Checks| {
        checks
            .iter()
            .filter(|(_, verdict)| matches!(verdict, Failed(..)))
            .count()
    };
    let has_link = fails(&checks) == 0;
    match config.endpoint.open(config.io, &config.sweep.limits) {
        Ok((mut transport, words)) => {
            checks.push(("access", Fine(format!("opened {words}"))));
            checks.extend(
                config
                    .endpoint
                    .choice_note()
                    .map(|note| ("subnet", Verdict::warning(&note))),
            );
            if has_link {
                checks.extend(fabric(transport.as_mut(), &config));
            }
        }
        Err(OpenError::NoPort(_) | OpenError::NotManagement(_)) => {}
        Err(error) => checks.push(("access", Verdict::of_error(error, "see the kernel's log"))),
    }
    checks.push(("io_uring", uring()));
    checks.extend(
        config
            .store
            .as_deref()
            .map(|dir| ("store", outputs::store(dir))),
    );
    checks.extend((config.api.as_ref()).map(|api| ("listen", outputs::listen(api))));
    checks.extend((config.otlp.as_ref()).map(|otlp| ("collector", outputs::collector(otlp))));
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
            let remedy = remedy.map(|remedy| format!("{:24}to fix: {}\n", "", text::safe(remedy)));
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
        Err(error) => {
            return vec![(
                "device",
                Verdict::of_error(error, "load the adapter's driver"),
            )];
        }
    };
    let usual_sm = if port.technology == Technology::OmniPath {
        "opafm"
    } else {
        "opensm"
    };
    let start_sm =
        || format!("start a subnet manager, such as {usual_sm}, on some node of the subnet");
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
    let device = Fine(format!(
        "{port}, {}, GUID {}, at {}",
        port.technology.name(),
        port.guid,
        port.node.display()
    ));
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

/// Discovers the fabric as `run` does at its start, and asks a node for counters.
fn fabric(transport: &mut dyn Transport, config: &Config) -> Checks {
    let mut sweeper = Sweeper::new(
        transport,
        // The trial of link quality sweeps, and must not clear anything itself.
        agent::sweep::Settings {
            clear_saturating: false,
            ..config.sweep.clone()
        },
        // Without the virtual fabrics, for which every port's tables would be read.
        Labels {
            names: config.labels.names.clone(),
            ..Labels::default()
        },
        Ledger::default(),
    );
    match sweeper.discover(&mut Link {
        transport,
        go_on: &mut |_| true,
    }) {
        Ok(topology) => {
            let mut client = Client::new(
                transport,
                query::limits(Some(config.sweep.limits.timeout)),
                0,
            );
            for port in topology.ports() {
                if let Some(lid) = port.lid {
                    client.introduce(lid, port.port_guid);
                }
            }
            let pma = match counters(&mut client, &topology) {
                answers @ Fine(_) => pm_key(&mut client, &topology).unwrap_or(answers),
                failed => failed,
            };
            let discovery = match sweeper.discovery().links_too_far_away() {
                0 => discovered(&topology),
                links => Warning(
                    format!("{links} link(s) lead further than a directed route can reach"),
                    "run the agent nearer to the middle of the fabric, or use --discover sa"
                        .to_owned(),
                ),
            };
            let mut checks = vec![("discovery", discovery), ("pma", pma)];
            checks.extend(verbs::check(config, &topology).map(|verdict| ("verbs", verdict)));
            let load = store::Load {
                ports: topology.len(),
                lanes: if config.sweep.vl_counters {
                    sweeper.discovery().virtual_lanes()
                } else {
                    0
                },
                period: Duration::from_nanos(config.sweep.interval),
            };
            checks.extend(groups(config, &topology).map(|verdict| ("groups", verdict)));
            checks.extend(outputs::growth(config, load).map(|verdict| ("growth", verdict)));
            checks.extend(link_quality(&mut sweeper, transport, config));
            checks
        }
        Err(error) => vec![(
            "discovery",
            Verdict::of_error(error, "see the kernel's log"),
        )],
    }
}

fn link_quality(sweeper: &mut Sweeper, transport: &mut dyn Transport, config: &Config) -> Checks {
    if config.phy.scope == Scope::Off {
        return Checks::new();
    }
    if transport.port().technology == Technology::OmniPath {
        return vec![("phy", Fine("nothing is read on Omni-Path".to_owned()))];
    }
    let link = &mut Link {
        transport,
        go_on: &mut |_| true,
    };
    match phy::check(sweeper, link, config) {
        Ok(verdicts) => verdicts
            .into_iter()
            .map(|verdict| ("phy", verdict))
            .collect(),
        Err(error) => vec![("phy", Verdict::of_error(error, "see the kernel's log"))],
    }
}

/// Whether each of the user's groups has a port. `None` if there are none.
fn groups(config: &Config, topology: &Topology) -> Option<Verdict> {
    let definitions = &config.labels.definitions;
    let count = Some(definitions.group_count()).filter(|&count| count > 0)?;
    let groups = definitions.groups(topology);
    let own = &groups.list()[Groups::STANDARD.len()..][..count];
    let empty = own.iter().filter(|group| group.members.is_empty());
    let mut names = Vec::from_iter(empty.map(|group| format!("{:?}", group.name)));
    let found = format!("{} of {count} group(s) match no port", names.len());
    if names.is_empty() {
        return Some(Fine(format!("each of {count} group(s) matches a port")));
    }
    if names.len() > NAMED_GROUPS {
        names.truncate(NAMED_GROUPS);
        names.push("and more".to_owned());
    }
    Some(Warning(
        format!("{found}: {}", names.join(", ")),
        "compare their selectors with the names that `madsweep discover` prints".to_owned(),
    ))
}

fn discovered(topology: &Topology) -> Verdict {
    let remedy = "give the M_Keys with --m-key or --opensm-cache, or where SMPs are blocked use --discover sa";
    match (
        topology.nodes().len(),
        topology
            .ports()
            .iter()
            .filter(|port| port.leads_to_a_stranger())
            .count(),
    ) {
        (nodes, 0) => Fine(format!("found {nodes} nodes")),
        (1, _) => Failed(
            "the nearest node does not answer".to_owned(),
            remedy.to_owned(),
        ),
        (nodes, links) => Warning(
            format!("found {nodes} nodes, and {links} link(s) to others that do not answer"),
            format!("unless those hang, {remedy}"),
        ),
    }
}

fn counters(client: &mut Client<'_>, topology: &Topology) -> Verdict {
    let mut verdict = Failed(
        "no port has a LID".to_owned(),
        "start a subnet manager".to_owned(),
    );
    let nodes = topology
        .ports()
        .chunk_by(|a, b| a.node == b.node)
        .filter_map(<[Port]>::last);
    for (port, lid) in nodes
        .filter_map(|port| Some((port, port.lid?)))
        .take(PMA_TRIES)
    {
        let to = Destination { lid, sl: 0 };
        let mut request = [0; mad_codec::MAD_BYTES];
        let answer = if client.technology() == Technology::OmniPath {
            let ports = [port.number].into_iter().collect();
            opa::pma::Get {
                block: opa::pma::Block::Data,
                ports,
                vl_mask: 0,
            }
            .encode(&mut request);
            client.omni_path_pma(to, request).map(drop)
        } else {
            pma::encode_request(
                &mut request,
                header::method::GET,
                pma::attribute::CLASS_PORT_INFO,
                0,
            );
            client.pma(to, &[request]).map(drop)
        };
        match answer {
            Ok(()) => return Fine(format!("the PMA at LID {lid} answers")),
            Err(error) => verdict = Verdict::of_error(error, "check the port's P_Keys"),
        }
    }
    verdict
}

/// A failure if a model of device advertises PM_Key and gives no counters. One node of each is asked.
fn pm_key(client: &mut Client<'_>, topology: &Topology) -> Option<Verdict> {
    if client.technology() == Technology::OmniPath {
        return None;
    }
    let mut models = HashSet::new();
    for (row, port) in topology.ports().iter().enumerate() {
        let node = topology.node_of(row);
        let Some(lid) = port
            .lid
            .filter(|_| port.state == PortState::Active && port.number != 0)
        else {
            continue;
        };
        if !models.insert((
            node.vendor_id,
            node.device_id,
            node.kind == NodeType::Switch,
        )) {
            continue;
        }
        let mut ask = |attribute: u16, number: u8| {
            let mut request = [0; mad_codec::MAD_BYTES];
            pma::encode_request(&mut request, header::method::GET, attribute, number);
            client.pma(Destination { lid, sl: 0 }, &[request])
        };
        let class = ask(pma::attribute::CLASS_PORT_INFO, 0).ok();
        let class = class.and_then(|replies| pma::ClassPortInfo::decode(replies.first()?));
        if class.is_some_and(|class| class.capabilities2 & PM_KEY != 0)
            && let Err(query::Error::Failed {
                failure: Failure::Silence,
                ..
            }) = ask(pma::attribute::COUNTERS, port.number)
        {
            return Some(Failed(
                format!(
                    "the PMA at LID {lid} advertises PM_Key and gives no counters, so that is the likely cause"
                ),
                "madsweep cannot send a PM_Key; turn that protection off in the subnet manager"
                    .to_owned(),
            ));
        }
    }
    None
}

fn uring() -> Verdict {
    match check_uring() {
        Ok(()) => Fine("the kernel gives a ring".to_owned()),
        Err(error) => Warning(
            format!("poll is used, as io_uring cannot be: {error}"),
            "poll is about as fast; for io_uring, run Linux 5.16 or later, and check the sysctl kernel.io_uring_disabled and any seccomp filter".to_owned(),
        ),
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
            (
                format!("{port}/gids/0"),
                "fe80:0000:0000:0000:0002:c903:00a0:0011",
            ),
            (format!("{port}/state"), state),
            (format!("{port}/sm_lid"), sm_lid),
            (format!("{port}/pkeys/0"), pkey),
        ];
        for (path, text) in files {
            std::fs::create_dir_all(root.path().join(&path).parent().unwrap()).unwrap();
            std::fs::write(root.path().join(path), text).unwrap();
        }
        host(&Host::at(root.path()), None, None)
            .iter()
            .map(|(_, verdict)| verdict.parts().0)
            .collect()
    }

    #[test]
    fn each_fault_of_a_host_fails_its_own_check() {
        assert_eq!(
            statuses("4: ACTIVE", "0x1", "0xffff"),
            ["ok", "ok", "ok", "ok", "warning"]
        );
        assert_eq!(
            statuses("2: INIT", "0x0", "0x7fff"),
            ["ok", "failed", "failed", "warning", "warning"]
        );
        assert_eq!(
            statuses("1: DOWN", "0x1", "0x8001"),
            ["ok", "failed", "ok", "failed", "warning"]
        );
        assert!(
            matches!(&host(&Host::at("/nonexistent"), None, None)[..], [("device", Failed(_, remedy))] if remedy.contains("driver"))
        );
        assert!(matches!(
            outputs::store("/dev/null/history".as_ref()),
            Failed(..)
        ));
    }
}
