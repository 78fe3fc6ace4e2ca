//! Which of the host's ports to sweep from.
//!
//! Links train after the driver has started, in any order, and a host's ports may be on several subnets.

use std::collections::HashMap;

use mad_codec::Guid;
use mad_codec::link::PortState;

use super::subnet::Reach;
use crate::transport::sysfs::HostPort;
use crate::{Nanos, SECOND};

/// How long a port that only has a link waits for another to become active.
const ACTIVE_GRACE: Nanos = 15 * SECOND;
/// When to try a port again if its state has not changed. Each try may take a whole discovery.
const RETRY_ANOTHER: Nanos = 300 * SECOND;
const RETRY_NOWHERE: Nanos = 10 * SECOND;

pub enum Choice<'p> {
    Use(&'p HostPort),
    /// With the reason, for the log.
    Wait(String),
}

/// A port that did not lead to the known subnet.
struct Rejected {
    reach: Reach,
    state: PortState,
    until: Nanos,
}

#[derive(Default)]
pub struct Chooser {
    /// Since when some port has had a link.
    linked_since: Option<Nanos>,
    rejected: HashMap<Guid, Rejected>,
}

impl Chooser {
    /// For when any subnet will do. `ports` has the best first.
    pub fn first<'p>(&mut self, ports: &'p [HostPort], now: Nanos) -> Choice<'p> {
        let Some(best) = ports.first().filter(|port| port.state.is_linked()) else {
            self.linked_since = None;
            return no_link(ports);
        };
        let waited = now - *self.linked_since.get_or_insert(now);
        if best.state == PortState::Active || ports.len() == 1 || waited >= ACTIVE_GRACE {
            return Choice::Use(best);
        }
        Choice::Wait(format!(
            "{best} has a link but is not active; waiting a moment for a port that is"
        ))
    }

    /// The first of `ports` that `reach` finds on the known subnet, which is stored under `name`.
    pub fn same_subnet<'p, E>(
        &mut self,
        ports: &'p [HostPort],
        name: &str,
        now: Nanos,
        mut reach: impl FnMut(&HostPort) -> Result<Reach, E>,
    ) -> Result<Choice<'p>, E> {
        self.rejected.retain(|&guid, rejected| {
            now < rejected.until
                && ports
                    .iter()
                    .any(|port| (port.guid, port.state) == (guid, rejected.state))
        });
        let mut reasons = Vec::new();
        for port in ports.iter().filter(|port| port.state.is_linked()) {
            let found = match self.rejected.get(&port.guid) {
                Some(rejected) => rejected.reach,
                None => reach(port)?,
            };
            let (words, retry) = match found {
                Reach::Known => return Ok(Choice::Use(port)),
                Reach::Another => ("is on another subnet", RETRY_ANOTHER),
                Reach::Nowhere => ("reaches no other node", RETRY_NOWHERE),
            };
            let rejected = Rejected {
                reach: found,
                state: port.state,
                until: now + retry,
            };
            self.rejected.entry(port.guid).or_insert(rejected);
            reasons.push(format!("{port} {words}"));
        }
        if reasons.is_empty() {
            return Ok(no_link(ports));
        }
        Ok(Choice::Wait(format!(
            "waiting for a port on the subnet that is swept as {name:?}: {}; to sweep another subnet, give \
             it another --name, or choose its port with -C and -P",
            reasons.join(", and ")
        )))
    }
}

fn no_link<'p>(ports: &[HostPort]) -> Choice<'p> {
    Choice::Wait(match ports {
        [] => "the local port is gone; waiting for it to return".to_owned(),
        [_] => "the local port is down; waiting for its link".to_owned(),
        _ => format!(
            "each of the {} local ports is down; waiting for a link",
            ports.len()
        ),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::transport::sysfs::tests::tree;

    const DOWN: &str = "1: DOWN";
    const INIT: &str = "2: INIT";
    const ACTIVE: &str = "4: ACTIVE";

    /// The ports of a host with the adapters `a` and `b`.
    fn ports(a: &str, b: &str) -> Vec<HostPort> {
        tree(&[("a", 1, &[("state", a)]), ("b", 1, &[("state", b)])])
            .1
            .candidates(None, None)
    }

    fn words(choice: Choice<'_>) -> String {
        match choice {
            Choice::Use(port) => port.to_string(),
            Choice::Wait(reason) => reason,
        }
    }

    #[test]
    fn at_boot_a_link_is_awaited_and_an_active_port_preferred() {
        let mut chooser = Chooser::default();
        let mut at = |second: Nanos, a, b| words(chooser.first(&ports(a, b), second * SECOND));
        assert!(at(0, DOWN, DOWN).contains("waiting for a link"));
        assert!(at(100, INIT, DOWN).starts_with("a port 1 has a link but is not active"));
        assert_eq!(at(105, INIT, ACTIVE), "b port 1");
        assert!(at(110, INIT, DOWN).contains("not active"));
        assert_eq!(at(115, INIT, DOWN), "a port 1");
    }

    #[test]
    fn only_a_port_on_the_known_subnet_is_used_and_the_others_are_left_alone() {
        let mut chooser = Chooser::default();
        let mut tried = String::new();
        let mut at = |second: Nanos, a, b| {
            let reach = |port: &HostPort| {
                tried += &port.device;
                Ok::<_, ()>(if port.device == "b" {
                    Reach::Known
                } else {
                    Reach::Another
                })
            };
            words(
                chooser
                    .same_subnet(&ports(a, b), "rail0", second * SECOND, reach)
                    .unwrap(),
            )
        };
        for second in 0..3 {
            assert!(at(second, ACTIVE, DOWN).contains("\"rail0\": a port 1 is on another subnet"));
        }
        // Its cable may have been moved while it was down.
        assert!(at(3, DOWN, DOWN).contains("waiting for a link"));
        assert!(at(4, ACTIVE, DOWN).contains("another subnet"));
        assert_eq!(at(5, ACTIVE, INIT), "b port 1");
        assert_eq!(tried, "aab");
    }
}
