//! The real sweeper on a tiny fabric whose replies the input overwrites.

use std::io;
use std::sync::LazyLock;

use agent::discovery::Labels;
use agent::sweep::{Link, Settings, Sweeper};
use agent::transport::{Frame, LocalPort, Outbox, Transport};
use agent::{Nanos, SECOND};
use analyzers::query::{Query, Request};
use jiff::Timestamp;
use mad_codec::header::Header;
use mad_codec::link::Technology;
use model::{Ledger, Status};
use rig::virtual_time::Virtual;
use sim::Scenario;

const SWEEPS: u64 = 3;
/// Far more than any timeouts and retries on so small a fabric add up to.
const MAX_EXCHANGES: u32 = 100_000;

static FABRICS: LazyLock<[Scenario; 3]> = LazyLock::new(|| {
    [
        "topology = 'fat-tree:2'\ndevices = [{ generation = 'basic', type = 'adapter' }]",
        "topology = 'fat-tree:2'\ndevices = [{ generation = 'extended', share = 0.5 }]",
        "topology = 'opa-fat-tree:2'",
    ]
    .map(|text| Scenario::from_toml(text).expect("the scenario is valid"))
});

/// Changes `count` replies about one attribute, after letting `skip` of them pass.
struct Edit {
    attribute: u8,
    skip: u8,
    count: u8,
    how: u8,
    offset: usize,
    value: u8,
}

impl Edit {
    fn read(&[attribute, skip, count, how, offset, value]: &[u8; 6]) -> Edit {
        // Only the low six bits count, so that random input hits an attribute often.
        // An Omni-Path MAD is eight times as long.
        let offset = usize::from(offset) + 256 * usize::from(how / 8).saturating_sub(24);
        Edit {
            attribute: attribute % 64,
            skip: skip % 64,
            count,
            how: how % 8,
            offset,
            value,
        }
    }

    fn apply(&mut self, attribute: u16, mad: &mut Vec<u8>) {
        if attribute % 64 != u16::from(self.attribute) || self.count == 0 {
            return;
        }
        if self.skip > 0 {
            self.skip -= 1;
            return;
        }
        self.count -= 1;
        let mut from_offset = mad.iter_mut().skip(self.offset);
        match self.how {
            0 => mad.truncate(self.offset),
            1 => from_offset.take(8).for_each(|byte| *byte = self.value),
            2 => from_offset.for_each(|byte| *byte = self.value),
            // A value that differs from one reply to the next.
            3 => {
                _ = from_offset
                    .next()
                    .map(|byte| *byte = byte.wrapping_add(self.count))
            }
            _ => _ = from_offset.next().map(|byte| *byte = self.value),
        }
    }
}

struct Tampered {
    net: Virtual,
    edits: Vec<Edit>,
    exchanges: u32,
}

impl Transport for Tampered {
    fn port(&self) -> &LocalPort {
        self.net.port()
    }

    fn exchange(
        &mut self,
        outbox: &mut Outbox,
        until: Nanos,
        receive: &mut dyn FnMut(Frame<'_>),
    ) -> io::Result<()> {
        self.exchanges += 1;
        assert!(self.exchanges < MAX_EXCHANGES, "the sweeper never finishes");
        self.net.exchange(outbox, until, &mut |frame| {
            let mut mad = frame.mad.to_vec();
            let attribute = Header::decode(&mad).map_or(0, |header| header.attribute);
            for edit in &mut self.edits {
                edit.apply(attribute, &mut mad);
            }
            receive(Frame { mad: &mad, ..frame });
        })
    }

    fn now(&self) -> Nanos {
        self.net.now()
    }

    fn wall(&self) -> Timestamp {
        self.net.wall()
    }
}

/// The ports that the last sweep read; `None` if the local node gave no usable answer.
pub fn sweep(options: u8, edits: &[u8]) -> Option<usize> {
    let net = Virtual::new(&FABRICS[usize::from(options / 8) % FABRICS.len()]);
    let settings = Settings {
        interval: SECOND / 4,
        skip_adapters: options & 1 != 0,
        clear_saturating: options & 2 != 0,
        vl_counters: options & 4 != 0 && net.port().technology == Technology::OmniPath,
        ..Settings::default()
    };
    let edits = edits
        .as_chunks()
        .0
        .iter()
        .take(16)
        .map(Edit::read)
        .collect();
    let mut net = Tampered {
        net,
        edits,
        exchanges: 0,
    };
    let mut sweeper = Sweeper::new(&net, settings.clone(), Labels::default(), Ledger::default());
    let link = &mut Link {
        transport: &mut net,
        go_on: &mut |_| true,
    };
    sweeper.discover(link).ok()?;
    let mut last = None;
    for id in 1..=SWEEPS {
        sweeper
            .idle(link, link.transport.now() + settings.interval)
            .ok()?;
        let image = last.insert(sweeper.sweep(link, id).ok()?);
        assert!(
            image
                .samples
                .deltas
                .iter()
                .flatten()
                .flatten()
                .all(|delta| delta >= 0),
            "a negative delta"
        );
    }
    let image = last?;
    for query in [Query::Traffic, Query::Errors, Query::Links] {
        Request::new(query)
            .answer(&image.image())
            .expect("every image has the group of all ports");
    }
    Some(image.samples.count(Status::Ok))
}
