//! Each port's rail.

use super::hosts::Hosts;
use super::sets::{counts, most_common};
use super::wiring::Wiring;

/// The rail of each row, from 0.
///
/// The hosts that define the rails are those with the commonest number of adapters above one, and an
/// adapter's rail is its place among its host's. A switch whose adapters are mostly of one rail is of that
/// rail, and so are the other adapters on it.
pub(super) fn infer(wiring: &Wiring<'_>, hosts: &Hosts<'_>) -> Vec<Option<u8>> {
    let mut rails = vec![None; wiring.topology.len()];
    let list = hosts.list.iter();
    let widths = list.flat_map(|host| host.ports.iter().map(|_| host.build.len()));
    let widths = counts(widths);
    let named: usize = widths.iter().map(|(_, ports)| ports).sum();
    let commonest = widths
        .into_iter()
        .filter(|&(width, _)| width > 1)
        .max_by_key(|&(_, ports)| ports);
    // A few storage servers with two adapters do not give a fabric rails.
    let Some((width, _)) = commonest.filter(|&(width, ports)| ports > width && 4 * ports >= named)
    else {
        return rails;
    };
    for host in hosts.list.iter().filter(|host| host.build.len() == width) {
        for port in &host.ports {
            rails[port.row] = host.position(port.slot).map(|rail| rail as u8);
        }
    }

    for switch in wiring.switches() {
        let peers = wiring
            .rows(switch)
            .iter()
            .filter_map(|&row| wiring.cable(row));
        let adapters = Vec::from_iter(peers.filter(|&peer| wiring.is_adapter(wiring.node(peer))));
        let named = adapters
            .iter()
            .filter(|&&row| hosts.of_node[wiring.node(row)].is_some());
        let votes = Vec::from_iter(named.map(|&row| rails[row]));
        if let Some((Some(rail), count)) = most_common(votes.iter().copied())
            && 3 * count >= 2 * votes.len()
        {
            for &row in wiring.rows(switch).iter().chain(&adapters) {
                rails[row].get_or_insert(rail);
            }
        }
    }
    rails
}
