//! The model, seen through its MADs in virtual time.

mod devices;
mod faults;
mod flows;
mod keys;
mod products;
mod replay;
mod scenarios;
mod timing;

use std::time::Duration;

use mad_codec::header::{Header, method};
use mad_codec::pma::{self, Block};
use mad_codec::smp::{self, Path, Route};
use mad_codec::umad::Address;
use mad_codec::{Counter, CounterSet, Guid, Lid, Mad};
use madsweep_sim::{Fabric, Scenario};

/// In `fat-tree:4` the hosts have LIDs 1 to 16, and this is that of `leaf-00-00`. Its port 1 leads
/// to the agent, 2 to the second host, and 3 and 4 to the spines.
const LEAF: Lid = Lid(17);

/// `fat-tree:4` with further lines of scenario, and a clock.
struct Bench {
    fabric: Fabric,
    now: Duration,
}

impl Bench {
    fn new(scenario: &str) -> Bench {
        Bench::on("fat-tree:4", scenario)
    }

    fn on(topology: &str, scenario: &str) -> Bench {
        let scenario = Scenario::from_toml(&format!("topology = '{topology}'\n{scenario}"));
        Bench {
            fabric: Fabric::new(&scenario.unwrap()),
            now: Duration::ZERO,
        }
    }

    fn at(&mut self, seconds: f64) -> &mut Bench {
        self.now = Duration::from_secs_f64(seconds);
        self
    }

    fn guid(&self, name: &str) -> Guid {
        self.fabric.guid_of(name).unwrap()
    }

    fn send(&mut self, to: Address, mad: &Mad) {
        self.fabric.submit(self.now, self.fabric.local(), to, mad);
    }

    /// All replies, with the time at which each arrives.
    fn drain(&mut self) -> Vec<(Duration, Vec<u8>)> {
        let mut replies = Vec::new();
        while let Some(due) = self.fabric.next_due() {
            self.now = due;
            self.fabric
                .deliver(due, |reply| replies.push((due, reply.mad.to_vec())));
        }
        replies
    }

    fn ask(&mut self, to: Address, mad: &Mad) -> Option<Vec<u8>> {
        self.send(to, mad);
        self.drain().pop().map(|(_, reply)| reply)
    }

    fn smp(&mut self, route: Route, attribute: u16, modifier: u32) -> Option<Vec<u8>> {
        let mut mad = [0; 256];
        smp::encode_get(&mut mad, &route, attribute, modifier, 0);
        self.ask(Address::smi(route.lid(), 0), &mad)
            .map(|reply| reply[smp::DATA].to_vec())
    }

    fn name(&mut self, route: Route) -> Option<String> {
        self.smp(route, smp::attribute::NODE_DESCRIPTION, 0)
            .map(|data| smp::description(&data))
    }

    fn pma(&mut self, lid: Lid, attribute: u16, port: u8) -> Option<Vec<u8>> {
        self.ask(Address::gsi(lid, 0), &get(attribute, port))
    }

    fn read(&mut self, lid: Lid, port: u8, block: Block, counter: Counter) -> u64 {
        let reply = self.pma(lid, block.attribute(), port).unwrap();
        assert_eq!(status(&reply), 0);
        let mut values = [0; Counter::COUNT];
        block.decode(pma::data(&reply).unwrap(), CounterSet::ALL, &mut values);
        values[counter.index()]
    }

    /// Holds every link's data and packet counters against each other, and counts its ends.
    fn check_both_ends(&mut self) -> usize {
        use Counter::*;
        self.fabric.advance(self.now);
        let ports = self.fabric.ports();
        for end in &ports {
            let peer = ports
                .iter()
                .find(|peer| (peer.guid, peer.port) == (end.peer_guid, end.peer_port))
                .unwrap();
            for (sent, received) in [(XmitBytes, RcvBytes), (XmitPackets, RcvPackets)] {
                let sent = self.read(end.lid, end.port, Block::Extended, sent);
                assert_eq!(
                    sent,
                    self.read(peer.lid, peer.port, Block::Extended, received),
                    "{end:?}"
                );
            }
        }
        ports.len()
    }
}

fn get(attribute: u16, port: u8) -> Mad {
    let mut mad = [0; 256];
    pma::encode_request(&mut mad, method::GET, attribute, port);
    mad
}

fn status(reply: &[u8]) -> u16 {
    Header::decode(reply).unwrap().outcome().0
}

fn via(ports: &[u8]) -> Route {
    Route::Directed(Path::from_ports(ports).unwrap())
}
