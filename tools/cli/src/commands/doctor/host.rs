//! What this host's adapter and kernel offer.

use agent::transport::sysfs::{Host, HostPort};
use agent::transport::{OpenError, check_uring};
use mad_codec::link::{PortState, Technology};

use super::Checks;
use super::Verdict::{self, Failed, Fine, Warning};

const LARGEST_RECEIVE_QUEUE: usize = 8192;

/// What sysfs says.
pub(super) fn host(host: &Host, device: Option<&str>, number: Option<u8>) -> Checks {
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

pub(super) fn uring() -> Verdict {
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
    use crate::commands::doctor::outputs;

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
