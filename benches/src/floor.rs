//! The least that any sweeper must do: a sweep's MADs through the same transport, with nothing decoded.

use agent::SECOND;
use agent::discovery::Labels;
use agent::engine::Limits;
use agent::sweep::{Link, Settings, Sweeper};
use agent::transport::{Endpoint, Io, Outbox, Queue, Transport};
use mad_codec::header::{self, method};
use mad_codec::pma::{self, Block};
use mad_codec::umad::Address;
use mad_codec::{Lid, Mad};
use model::Ledger;

use crate::measure::wall_ms;

pub struct Floor {
    transport: Box<dyn Transport>,
    requests: Vec<(Lid, Mad)>,
    window: usize,
}

impl Floor {
    /// Prepares a request for each of `blocks` on each port.
    pub fn new(endpoint: &Endpoint, io: Io, window: usize, blocks: &[Block]) -> Floor {
        let limits = Limits {
            window,
            timeout: 20 * SECOND,
            ..Limits::default()
        };
        let (mut transport, _) = endpoint.open(Some(io), &limits).unwrap();
        let settings = Settings {
            limits,
            ..Settings::default()
        };
        let mut sweeper = Sweeper::new(
            transport.as_ref(),
            settings,
            Labels::default(),
            Ledger::default(),
        );
        let topology = sweeper
            .discover(&mut Link {
                transport: transport.as_mut(),
                go_on: &mut |_| true,
            })
            .unwrap();
        let request = |(port, block): (&model::Port, &Block)| {
            let mut mad = [0; 256];
            pma::encode_request(&mut mad, method::GET, block.attribute(), port.number);
            (port.lid.unwrap(), mad)
        };
        let requests = topology
            .ports()
            .iter()
            .flat_map(|port| blocks.iter().map(move |block| (port, block)))
            .map(request);
        Floor {
            transport,
            requests: requests.collect(),
            window,
        }
    }

    pub fn sweep_ms(&mut self) -> f64 {
        let mut outbox = Outbox::new(self.transport.queues());
        let mut sent = 0;
        let mut answered = 0;
        wall_ms(|| {
            while answered < self.requests.len() {
                for (lid, request) in self.requests[sent..]
                    .iter()
                    .take(self.window + answered - sent)
                {
                    let mad =
                        outbox.push(Queue::general(sent % self.window), Address::gsi(*lid, 0));
                    *mad = *request;
                    header::set_tid(mad, sent as u32);
                    sent += 1;
                }
                let until = self.transport.now() + SECOND;
                let count = &mut |frame: agent::transport::Frame<'_>| {
                    assert!(!frame.timed_out, "the floor lost a MAD");
                    answered += 1;
                };
                self.transport.exchange(&mut outbox, until, count).unwrap();
            }
        })
    }
}
