//! The host's RDMA ports, as sysfs describes them, and the choice among them.

mod watch;

use std::collections::HashSet;
use std::fmt;
use std::fs;
use std::net::Ipv6Addr;
use std::path::{Path, PathBuf};

use mad_codec::field::Wire;
use mad_codec::link::{PortState, Technology};
use mad_codec::smp::capability;
use mad_codec::{Guid, Lid, opa};

pub use watch::{Change, Watch};

use super::{LocalPort, OpenError, Standing};

/// A file system to look in: the real one, or a test's.
pub struct Host {
    root: PathBuf,
}

#[derive(Clone, Debug)]
pub struct HostPort {
    pub device: String,
    pub number: u8,
    /// Its umad device.
    pub node: PathBuf,
    /// `InfiniBand` for Omni-Path too; `Ethernet` for RoCE and iWARP.
    pub link_layer: String,
    pub technology: Technology,
    pub state: PortState,
    pub guid: Guid,
    pub subnet_prefix: u64,
    pub lid: Option<Lid>,
    pub sm_lid: Option<Lid>,
    pub sm_sl: u8,
    pub capabilities: u32,
    pub pkeys: Vec<u16>,
}

impl fmt::Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} port {}", self.device, self.number)
    }
}

impl HostPort {
    /// Why madsweep cannot use the port, if it cannot.
    fn why_unusable(&self) -> Option<String> {
        if !self.link_layer.eq_ignore_ascii_case("InfiniBand") {
            return Some(format!("{self} is an {} port", self.link_layer));
        }
        (self.guid == Guid(0)).then(|| format!("{self} has no GUID"))
    }

    pub(super) fn local_port(&self) -> LocalPort {
        let &HostPort {
            number,
            subnet_prefix,
            sm_sl,
            ..
        } = self;
        let lid = self.lid.unwrap_or_default();
        let sm_lid = self.sm_lid.unwrap_or_default();
        LocalPort {
            standing: Some(Standing {
                number,
                lid,
                subnet_prefix,
                sm_lid,
                sm_sl,
            }),
            device: Some((self.device.clone(), number)),
            guid: Some(self.guid),
            ..LocalPort::new(self.technology, self.pkeys.clone())
        }
    }

    fn is_named(&self, device: Option<&str>, number: Option<u8>) -> bool {
        device.is_none_or(|name| name == self.device)
            && number.is_none_or(|number| number == self.number)
    }

    /// Sorts an active port first, and then one with a link.
    fn rank(&self) -> (bool, bool) {
        (self.state != PortState::Active, !self.state.is_linked())
    }

    /// Whether this is an Omni-Path port without the full management P_Key. Each MAD from such a port
    /// is dropped and counted as a violation.
    pub fn lacks_management_key(&self) -> bool {
        self.technology == Technology::OmniPath && !self.pkeys.contains(&opa::FULL_MANAGEMENT_PKEY)
    }

    fn sends_smps(&self) -> bool {
        self.capabilities & capability::SM_DISABLED == 0
    }
}

/// The devices to open. They differ only on a multi-plane adapter, whose main device sends no SMPs.
#[derive(Clone, Debug)]
pub struct Chosen {
    pub general: HostPort,
    pub smp: HostPort,
}

fn text(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

fn hex(path: impl AsRef<Path>) -> Option<u32> {
    u32::from_str_radix(text(path)?.trim_start_matches("0x"), 16).ok()
}

fn state(folder: &Path) -> PortState {
    let number = text(folder.join("state")).and_then(|state| state.split(':').next()?.parse().ok());
    PortState::from_wire(number.unwrap_or(0))
}

/// Says that `chosen` is used, if others of `ports` are active too.
pub fn choice_note(chosen: &HostPort, ports: &[HostPort]) -> Option<String> {
    let others = ports
        .iter()
        .filter(|port| port.state == PortState::Active && port.guid != chosen.guid);
    let others: Vec<String> = others.map(HostPort::to_string).collect();
    (!others.is_empty()).then(|| {
        let others = others.join(", ");
        format!(
            "using {chosen}, and not {others}, which may be on other subnets; choose with -C and -P"
        )
    })
}

impl Host {
    pub fn system() -> Host {
        Host::at("/")
    }

    pub fn at(root: impl Into<PathBuf>) -> Host {
        Host { root: root.into() }
    }

    /// The size of each port's receive queue for QP1.
    pub fn receive_queue(&self) -> usize {
        let size = text(
            self.root
                .join("sys/module/ib_core/parameters/recv_queue_size"),
        );
        size.and_then(|size| size.parse().ok()).unwrap_or(512)
    }

    /// Every port that has a umad device, by device name and number.
    pub fn ports(&self) -> Vec<HostPort> {
        let entries = fs::read_dir(self.root.join("sys/class/infiniband_mad"))
            .into_iter()
            .flatten()
            .flatten();
        let umads = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with("umad"));
        let mut ports: Vec<HostPort> = umads.filter_map(|entry| self.port(&entry.path())).collect();
        ports.sort_by(|a, b| (&a.device, a.number).cmp(&(&b.device, b.number)));
        ports
    }

    fn folder(&self, device: &str, number: u8) -> PathBuf {
        self.root
            .join(format!("sys/class/infiniband/{device}/ports/{number}"))
    }

    fn port(&self, umad: &Path) -> Option<HostPort> {
        let device = text(umad.join("ibdev"))?;
        let number = text(umad.join("port"))?.parse().ok()?;
        let folder = self.folder(&device, number);
        // A GID is the subnet's prefix and then the port's GUID, written as an IPv6 address.
        let gid = text(folder.join("gids/0"))
            .and_then(|gid| gid.parse().ok())
            .map_or(0, Ipv6Addr::to_bits);
        // Only Omni-Path has service channels. The kernel's stable ABI lists this map to them.
        let technology = if folder.join("sl2sc").is_dir() {
            Technology::OmniPath
        } else {
            Technology::InfiniBand
        };
        let lid = |name: &str| hex(folder.join(name)).and_then(|lid| technology.unicast(Lid(lid)));
        Some(HostPort {
            node: self.root.join("dev/infiniband").join(umad.file_name()?),
            link_layer: text(folder.join("link_layer")).unwrap_or_else(|| "InfiniBand".to_owned()),
            state: state(&folder),
            guid: Guid(gid as u64),
            subnet_prefix: (gid >> 64) as u64,
            lid: lid("lid"),
            sm_lid: lid("sm_lid"),
            sm_sl: text(folder.join("sm_sl"))
                .and_then(|sl| sl.parse().ok())
                .unwrap_or(0),
            capabilities: hex(folder.join("cap_mask")).unwrap_or(0),
            pkeys: (0..)
                .map_while(|index| hex(folder.join(format!("pkeys/{index}"))))
                .map(|key| key as u16)
                .collect(),
            technology,
            device,
            number,
        })
    }

    /// The ports that match and can be used, the best first. A multi-plane adapter's port is one, though
    /// each of its devices shows it.
    pub fn candidates(&self, device: Option<&str>, number: Option<u8>) -> Vec<HostPort> {
        let mut ports = self.ports();
        ports.retain(|port| port.why_unusable().is_none() && port.is_named(device, number));
        ports.sort_by_key(HostPort::rank);
        let mut seen = HashSet::new();
        ports.retain(|port| seen.insert(port.guid));
        ports
    }

    /// The best of the ports that match: an active one, else one with a link, else the first.
    pub fn choose(&self, device: Option<&str>, number: Option<u8>) -> Result<Chosen, OpenError> {
        let ports = self.ports();
        let asked = |port: &&HostPort| port.is_named(device, number);
        let usable = || ports.iter().filter(|port| port.why_unusable().is_none());
        let rank = |port: &&HostPort| port.rank();
        let Some(best) = usable().filter(asked).min_by_key(rank) else {
            let reasons: Vec<String> = ports
                .iter()
                .filter(asked)
                .filter_map(HostPort::why_unusable)
                .collect();
            return Err(OpenError::NoPort(self.why_none(&ports, &reasons)));
        };
        // A multi-plane adapter shows one port GUID on two devices, of which one sends SMPs.
        let device_for = |smps: bool| {
            let same_port =
                usable().filter(|port| port.guid == best.guid && port.sends_smps() == smps);
            if best.sends_smps() == smps {
                best
            } else {
                same_port.min_by_key(rank).unwrap_or(best)
            }
        };
        Ok(Chosen {
            general: device_for(false).clone(),
            smp: device_for(true).clone(),
        })
    }

    fn why_none(&self, ports: &[HostPort], reasons: &[String]) -> String {
        let has_adapter = fs::read_dir(self.root.join("sys/class/infiniband"))
            .is_ok_and(|mut devices| devices.next().is_some());
        let names = ports
            .iter()
            .map(HostPort::to_string)
            .collect::<Vec<_>>()
            .join(", ");
        match (ports, reasons) {
            ([], _) if has_adapter => {
                "this host has an RDMA adapter but no umad device; run `modprobe ib_umad`".to_owned()
            }
            ([], _) => {
                "this host has no InfiniBand adapter (none is in /sys/class/infiniband); load its driver and \
                        ib_umad, or try madsweep without one: `madsweep demo`, or --fabric sim:fat-tree:8"
                    .to_owned()
            }
            (_, []) => format!("this host has no such port; choose among {names}"),
            _ => format!("{}; choose an InfiniBand port with -C and -P", reasons.join(", and ")),
        }
    }
}

#[cfg(test)]
pub(crate) mod tests;
