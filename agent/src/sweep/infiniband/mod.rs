//! Reading InfiniBand PMAs: one MAD for each port, or two where the narrow error counters matter.

mod clears;
mod details;
mod failures;
mod planes;
mod probes;
mod widths;

use std::collections::HashMap;

use mad_codec::header::{self, method};
use mad_codec::link::Rate;
use mad_codec::pma::{self, Block, attribute};
use mad_codec::{Counter, CounterSet, Mad, NodeType};
use model::{PortKey, Status, Widths};

use super::abilities::{Abilities, Model, ModelKey, Need};
use super::context::{Columns, Row, SweepContext};
use super::plan::Run;
use super::{Ask, Settings, Token};
use crate::engine::{Failure, SilenceRule};
use planes::Planes;

const TRAFFIC: CounterSet = CounterSet::span(Counter::XmitBytes, Counter::MulticastRcvPackets);
const WAIT: CounterSet = CounterSet::of(&[Counter::XmitWait]);
/// Two replies that only overtook each other on their way to us arrive within this time.
const CROSSED_US: i64 = 500;
/// A switch's two widths are compared once in so many sweeps. Switches take turns.
const COMPARE_SWEEPS: u32 = 30;

/// The purpose of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum What {
    Read(Block),
    /// Whether the device has an attribute.
    Probe(Need),
    /// Whether a device that was silent is back.
    Ping(Need),
    /// Whether the device's model has PortXmitDiscardDetails.
    TryDetails,
    /// A port's data counters once more, to see that its discard details came from the same device.
    Recheck(Block),
    /// The length of a tick of PortXmitWait, from PortSamplesControl.
    Tick,
    Clear,
}

/// Writes only the values that are not zero, into a row that still holds zeros. Most errors are zero, and each lies in a cache line of its own.
struct Sparse<'r, 'c>(&'r mut Row<'c>);

impl pma::Sink for Sparse<'_, '_> {
    #[inline(always)]
    fn put(&mut self, counter: Counter, value: u64, saturated: bool) {
        if value != 0 {
            self.0.put(counter, value, saturated);
        }
    }
}

/// Writes the `counters` of a reply into a row, and returns those that are saturated. `errors` are the
/// reply's error counters that are above zero.
#[inline(never)]
fn decode(
    block: Block,
    data: &pma::Data,
    counters: CounterSet,
    errors: CounterSet,
    columns: &mut Columns,
    row: usize,
) -> CounterSet {
    let mut sink = Row {
        columns,
        row,
        saturated: CounterSet::NONE,
    };
    match block {
        // The usual reply gets code of its own, without a question for each counter.
        Block::Extended if counters & TRAFFIC == TRAFFIC && (counters & errors).is_empty() => {
            Block::Extended.decode(data, TRAFFIC, &mut sink);
            Block::Extended.decode(data, counters & WAIT, &mut Sparse(&mut sink));
        }
        _ => block.decode(data, counters, &mut Sparse(&mut sink)),
    }
    sink.saturated
}

/// Reads a port's `wide` counters again because its errors arrived after them, as a retry's do. Only data
/// counters that are read after the errors can show that the LID has not moved in between.
#[cold]
fn read_data_again(ask: Ask, wide: CounterSet, context: &mut SweepContext<'_>) {
    let row = ask.row as usize;
    let readings = &mut *context.readings;
    for counter in wide.iter() {
        readings.columns[counter.index()][row] = 0;
    }
    let reading = &mut readings.ports[row];
    reading.known = reading.known & !wide;
    reading.saturated = reading.saturated & !wide;
    context.submit(
        Ask {
            what: What::Read(Block::Extended),
            ..ask
        },
        SilenceRule::Normal,
    );
}

/// Whether a reply answers `ask` although it does not echo the port's number. The PMA in the mlx5 driver
/// answers with 0, which on an adapter with one port can mean no other.
#[cold]
fn may_select_another(ask: Ask, selected: u64, context: &SweepContext<'_>) -> bool {
    if matches!(
        ask.what,
        What::Probe(Need::Class) | What::Ping(_) | What::Tick
    ) {
        return true;
    }
    let node = context.plan.topology.node_of(ask.row as usize);
    selected == 0 && node.kind != NodeType::Switch && node.port_count == 1
}

pub(super) struct Reader {
    /// By device.
    abilities: Vec<Abilities>,
    models: Vec<Model>,
    model_index: HashMap<ModelKey, u32>,
    /// By row, the counters that a Set is out for.
    clearing: HashMap<u32, CounterSet>,
    /// The counters that we have cleared since their last reading.
    just_cleared: HashMap<PortKey, CounterSet>,
    /// By device, for the adapters that have several planes.
    planes: HashMap<u32, Planes>,
    /// Counts the sweeps, up to [`COMPARE_SWEEPS`].
    turn: u32,
    warned_of_pm_key: bool,
    clears_saturating: bool,
    wait_tick: Option<u8>,
    /// Rises when something is learned that shows in the topology.
    pub version: u64,
}

impl Reader {
    pub fn new(settings: &Settings) -> Reader {
        Reader {
            abilities: Vec::new(),
            models: Vec::new(),
            model_index: HashMap::new(),
            clearing: HashMap::new(),
            just_cleared: HashMap::new(),
            planes: HashMap::new(),
            turn: 0,
            warned_of_pm_key: false,
            clears_saturating: settings.clear_saturating,
            wait_tick: settings.wait_tick,
            version: 0,
        }
    }

    pub fn tick_bytes(&self, device: usize, rate: Rate) -> Option<u32> {
        let bytes = self.models[self.abilities.get(device)?.model? as usize]
            .tick_bytes(rate, self.wait_tick)?;
        // A wait that is the sum over several planes is spread over them.
        let planes = self.planes.get(&(device as u32)).map_or(1, Planes::summed);
        Some(bytes.div_ceil(planes))
    }

    pub fn start(&mut self) {
        self.turn = (self.turn + 1) % COMPARE_SWEEPS;
    }

    #[inline(always)]
    pub fn encode(&self, ask: &Ask, mad: &mut Mad) {
        match ask.what {
            What::Read(block) => pma::encode_request(mad, method::GET, block.attribute(), ask.port),
            _ => self.encode_other(ask, mad),
        }
    }

    #[cold]
    fn encode_other(&self, ask: &Ask, mad: &mut Mad) {
        let attribute = match ask.what {
            What::Read(block) | What::Recheck(block) => block.attribute(),
            What::Probe(need) | What::Ping(need) => match need {
                Need::Class => {
                    return pma::encode_request(mad, method::GET, attribute::CLASS_PORT_INFO, 0);
                }
                Need::Extended => attribute::COUNTERS_EXTENDED,
                Need::Basic => attribute::COUNTERS,
            },
            What::TryDetails => attribute::XMIT_DISCARD_DETAILS,
            What::Tick => attribute::SAMPLES_CONTROL,
            What::Clear => {
                return Block::Basic.encode_clear(
                    mad,
                    ask.port,
                    self.clearing.get(&ask.row).copied().unwrap_or_default(),
                );
            }
        };
        pma::encode_request(mad, method::GET, attribute, ask.port);
    }

    /// Reads a device, once it is known how.
    #[inline]
    pub fn begin(&mut self, device: u32, context: &mut SweepContext<'_>) {
        if self.abilities.len() < context.plan.devices.len() {
            self.abilities
                .resize(context.plan.devices.len(), Abilities::default());
        }
        let abilities = &mut self.abilities[device as usize];
        let moves = context.plan.devices[device as usize].moves;
        if std::mem::replace(&mut abilities.moves, moves) != moves {
            abilities.probe_again();
        }
        if let Some(need) = abilities.next_probe(context.now) {
            let attempts = abilities.of(need).attempts();
            return context.submit(
                Self::about_device(device, What::Probe(need), context),
                SilenceRule::Tentative { attempts },
            );
        }
        context.provide(abilities.wide | abilities.narrow);
        let plan = context.plan;
        let planned = &plan.devices[device as usize];
        let submit_all = |block: Block, context: &mut SweepContext<'_>| {
            for &Run { row, port, more } in plan.runs(planned) {
                let first = Token::Pma(Ask {
                    device,
                    row,
                    port,
                    what: What::Read(block),
                });
                context
                    .engine
                    .submit_run(planned.target, first, more, SilenceRule::Normal);
            }
        };
        let is_switch = !planned.rows.is_empty()
            && plan.topology.node_of(planned.rows.start as usize).kind == NodeType::Switch;
        if !is_switch && planned.rows.len() > 1 {
            self.planes.entry(device).or_default();
        }
        let model_disagrees = || {
            abilities
                .model
                .is_some_and(|model| self.models[model as usize].widths_disagree)
        };
        let compares_all = !is_switch
            || abilities.widths_disagree
            || model_disagrees()
            || device % COMPARE_SWEEPS == self.turn;
        if !abilities.narrow.is_empty() || !abilities.paired.is_empty() && compares_all {
            submit_all(Block::Basic, context);
        } else if !abilities.paired.is_empty() {
            widths::compare_where_needed(device, context);
        }
        // The data counters come last, since they show whether the LID has moved meanwhile.
        if !abilities.wide.is_empty() {
            submit_all(Block::Extended, context);
        }
    }

    #[inline]
    pub fn answered(&mut self, ask: Ask, mad: &[u8], context: &mut SweepContext<'_>) {
        let data = pma::data(mad).filter(|data| {
            let selected = pma::PORT_SELECT.get(*data);
            selected == u64::from(ask.port) || may_select_another(ask, selected, context)
        });
        match (ask.what, data) {
            (What::Read(Block::DiscardDetails), Some(data)) => {
                self.details_read(ask, data, context)
            }
            (What::Read(block), Some(data)) => self.read(ask, block, data, context),
            (_, Some(data)) => self.learned(ask, data, context),
            (_, None) => self.failed(ask, Failure::Refused(header::Status::BAD_FIELD), context),
        }
    }

    #[inline]
    fn read(&mut self, ask: Ask, block: Block, data: &pma::Data, context: &mut SweepContext<'_>) {
        let row = ask.row as usize;
        let Abilities {
            wide,
            narrow,
            paired,
            ..
        } = self.abilities[ask.device as usize];
        let counters = if block == Block::Extended {
            wide
        } else {
            narrow
        };
        // With a constant block, every field is at a constant offset.
        let errors = match block {
            Block::Extended => Block::Extended.nonzero_errors(data),
            _ => Block::Basic.nonzero_errors(data),
        };
        if !counters.is_empty() {
            let columns = &mut context.readings.columns;
            let saturated = decode(block, data, counters, errors, columns, row);
            context.readings.ports[row].known |= counters;
            context.readings.ports[row].saturated |= saturated;
        }
        if !paired.is_empty() && context.readings.ports[row].widths != Widths::Agreed {
            widths::note(block, data, paired & errors, row, context.readings);
        }
        let reading = &mut context.readings.ports[row];
        if counters.contains(Counter::XmitBytes) {
            reading.at_us = (context.now / 1000) as i64;
        } else if block == Block::Basic
            && reading.known.contains(Counter::XmitBytes)
            && (context.now / 1000) as i64 > reading.at_us + CROSSED_US
        {
            return read_data_again(ask, wide, context);
        }
        let awaits_narrow = !paired.is_empty() && reading.widths == Widths::One;
        if reading.known != wide | narrow || awaits_narrow {
            return;
        }
        reading.status = Status::Ok;
        if reading.widths == Widths::Both {
            let narrow_is_ahead = widths::choose(paired, row, context);
            // A narrow counter that was read second may be ahead by what was counted in between.
            self.abilities[ask.device as usize].widths_disagree |=
                narrow_is_ahead && block == Block::Extended;
        }
        context.readings.ports[row].narrow |= narrow;
        if self.clears_saturating {
            self.clear_if_near_limit(ask, context);
        }
    }
}
