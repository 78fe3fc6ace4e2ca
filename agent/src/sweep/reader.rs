//! The one place where a sweep tells the two fabrics apart.

use mad_codec::Mad;
use mad_codec::link::{Rate, Technology};
use model::Scoring;

use super::context::SweepContext;
use super::{Settings, Token, infiniband, omnipath};
use crate::discovery::Discovery;
use crate::engine::Failure;

pub(super) enum Reader {
    InfiniBand(infiniband::Reader),
    OmniPath(omnipath::Reader),
}

impl Reader {
    pub fn new(technology: Technology, settings: &Settings) -> Reader {
        match technology {
            Technology::InfiniBand => Reader::InfiniBand(infiniband::Reader::new(settings)),
            Technology::OmniPath => Reader::OmniPath(omnipath::Reader::new(settings)),
        }
    }

    /// The weights and thresholds, before the user's.
    pub fn scoring(&self) -> Scoring {
        match self {
            Reader::InfiniBand(_) => Scoring::default(),
            Reader::OmniPath(_) => Scoring::omni_path(),
        }
    }

    /// Rises when something is learned that shows in the topology.
    pub fn version(&self) -> u64 {
        match self {
            Reader::InfiniBand(reader) => reader.version,
            Reader::OmniPath(_) => 0,
        }
    }

    /// The bytes that a tick of transmit wait could have carried. On Omni-Path, discovery knows that instead.
    pub fn tick_bytes(&self, device: usize, rate: Rate) -> Option<u32> {
        match self {
            Reader::InfiniBand(reader) => reader.tick_bytes(device, rate),
            Reader::OmniPath(_) => None,
        }
    }

    /// Before a sweep's first request.
    pub fn start(&mut self, discovery: &Discovery, context: &mut SweepContext<'_>) {
        match self {
            Reader::InfiniBand(reader) => reader.start(),
            Reader::OmniPath(reader) => reader.start(discovery, context),
        }
    }

    #[inline]
    pub fn begin(&mut self, device: u32, context: &mut SweepContext<'_>) {
        match self {
            Reader::InfiniBand(reader) => reader.begin(device, context),
            Reader::OmniPath(reader) => reader.begin(device, context),
        }
    }

    /// Asks a silent device one thing, and reads it if it answers.
    pub fn ping(&mut self, device: u32, context: &mut SweepContext<'_>) {
        match self {
            Reader::InfiniBand(reader) => reader.ping(device, context),
            Reader::OmniPath(reader) => reader.ping(device, context),
        }
    }

    /// The first round of requests after every port has been read.
    pub fn probe_models(
        &mut self,
        discovery: &Discovery,
        turn: u64,
        context: &mut SweepContext<'_>,
    ) {
        if let Reader::InfiniBand(reader) = self {
            reader.probe_models(discovery, turn, context);
        }
    }

    /// The second round, once every port's own counters are in.
    pub fn read_details(&mut self, context: &mut SweepContext<'_>) {
        if let Reader::InfiniBand(reader) = self {
            reader.sort_out_planes(context);
            reader.read_details(context);
        }
    }

    #[inline(always)]
    pub fn encode(&self, token: &Token, mad: &mut Mad) {
        match (self, token) {
            (Reader::InfiniBand(reader), Token::Pma(ask)) => reader.encode(ask, mad),
            (Reader::OmniPath(reader), Token::OmniPath(ask)) => reader.encode(ask, mad),
            _ => {}
        }
    }

    #[inline]
    pub fn answered(&mut self, token: Token, mad: &[u8], context: &mut SweepContext<'_>) {
        match (self, token) {
            (Reader::InfiniBand(reader), Token::Pma(ask)) => {
                context.notes.alive[ask.device as usize] = true;
                reader.answered(ask, mad, context);
            }
            (Reader::OmniPath(reader), Token::OmniPath(ask)) => {
                context.notes.alive[ask.device as usize] = true;
                reader.answered(ask, mad, context);
            }
            _ => {}
        }
    }

    pub fn failed(&mut self, token: Token, failure: Failure, context: &mut SweepContext<'_>) {
        match (self, token) {
            (Reader::InfiniBand(reader), Token::Pma(ask)) => {
                context.notes.alive[ask.device as usize] |= failure != Failure::Silence;
                reader.failed(ask, failure, context);
            }
            (Reader::OmniPath(reader), Token::OmniPath(ask)) => {
                context.notes.alive[ask.device as usize] |= failure != Failure::Silence;
                reader.failed(ask, failure, context);
            }
            _ => {}
        }
    }
}
