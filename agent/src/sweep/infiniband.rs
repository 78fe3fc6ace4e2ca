//! Reading InfiniBand PMAs: one MAD for each port, or two where the narrow error counters matter.

mod details;
mod planes;
mod widths;

use std::collections::HashMap;

use mad_codec::header::{self, method};
use mad_codec::link::Rate;
use mad_codec::pma::{self, Block, ClassPortInfo, attribute};
use mad_codec::{Counter, CounterSet, Mad, NodeType};
use model::{PortKey, Restart, Status, Widths};

use super::abilities::{Abilities, Model, ModelKey, Need};
use super::context::{Columns, Row, SweepContext, may_fill};
use super::plan::Run;
use super::{Ask, Settings, Token};
use crate::SECOND;
use crate::discovery::Discovery;
use crate::engine::{Failure, SilenceRule};
use planes::Planes;

const TRAFFIC: CounterSet = CounterSet::span(Counter::XmitBytes, Counter::MulticastRcvPackets);
const WAIT: CounterSet = CounterSet::of(&[Counter::XmitWait]);
/// Replies that merely crossed on their way to us are no further apart.
const CROSSED_US: i64 = 500;
/// A switch's two widths are compared once in so many sweeps. Switches take turns.
const COMPARE_SWEEPS: u32 = 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum What {
    Read(Block),
    /// Whether the device has an attribute.
    Probe(Need),
    /// Whether a device that was silent is back.
    Knock(Need),
    /// Whether the device's kind has an attribute.
    TryDetails,
    /// A port's data counters once more, to see that its discard details came from the same device.
    Vouch(Block),
    Tick,
    Clear,
}

/// For a row that still holds zeros. Most errors are zero, and each lies in a cache line of its own.
struct Sparse<'r, 'c>(&'r mut Row<'c>);

impl pma::Sink for Sparse<'_, '_> {
    #[inline(always)]
    fn put(&mut self, counter: Counter, value: u64, saturated: bool) {
        if value != 0 {
            self.0.put(counter, value, saturated);
        }
    }
}

/// Writes the `counters` of a reply into a row, and returns those that are saturated.
#[inline(never)]
fn decode(
    block: Block,
    data: &pma::Data,
    counters: CounterSet,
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
        Block::Extended if counters & TRAFFIC == TRAFFIC && !Block::Extended.has_errors(data) => {
            Block::Extended.decode(data, TRAFFIC, &mut sink);
            Block::Extended.decode(data, counters & WAIT, &mut Sparse(&mut sink));
        }
        _ => block.decode(data, counters, &mut Sparse(&mut sink)),
    }
    sink.saturated
}

/// A port's errors came after its `wide` counters, as a retry's do, and so have nothing to vouch for them.
#[cold]
fn read_data_again(ask: Ask, wide: CounterSet, context: &mut SweepContext<'_>) {
    let (row, readings) = (ask.row as usize, &mut *context.readings);
    wide.iter()
        .for_each(|counter| readings.columns[counter.index()][row] = 0);
    let reading = &mut readings.ports[row];
    (reading.known, reading.saturated) = (reading.known & !wide, reading.saturated & !wide);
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
        What::Probe(Need::Class) | What::Knock(_) | What::Tick
    ) {
        return true;
    }
    let node = context.plan.topology.node_of(ask.row as usize);
    selected == 0 && node.kind != NodeType::Switch && node.port_count == 1
}

fn warn_of_pm_key(ask: Ask, context: &SweepContext<'_>) {
    let lid = context.plan.devices[ask.device as usize]
        .lid
        .unwrap_or_default();
    tracing::warn!(
        "the PMA at LID {lid} advertises PM_Key and does not answer requests for counters; PM_Key protection \
         is the likely cause, and madsweep cannot send that key, so turn it off in the subnet manager"
    );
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
            What::Read(block) | What::Vouch(block) => block.attribute(),
            What::Probe(need) | What::Knock(need) => match need {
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

    /// A question about the device as a whole. It avoids port 0, which is often odd, and names another
    /// port each second in case one is at fault.
    fn about_device(device: u32, what: What, context: &SweepContext<'_>) -> Ask {
        let (rows, ends) = (
            context.plan.devices[device as usize].rows.clone(),
            &context.plan.ends,
        );
        let turn = (context.now / SECOND) as usize % rows.len().max(1);
        let mut turned = rows.clone().cycle().skip(turn).take(rows.len());
        let row = turned
            .find(|&row| context.is_wanted(row) && ends[row as usize].port != 0)
            .unwrap_or(rows.start);
        Ask {
            device,
            row,
            port: ends[row as usize].port,
            what,
        }
    }

    /// Asks a silent device one thing, and another each time in case it lacks the one.
    pub fn knock(&mut self, device: u32, context: &mut SweepContext<'_>) {
        let turn = context.plan.devices[device as usize].silent_sweeps % 3;
        let has_wide = self
            .abilities
            .get(device as usize)
            .is_some_and(|abilities| !abilities.wide.is_empty());
        let need = match turn {
            2 => Need::Class,
            1 if has_wide => Need::Extended,
            _ => Need::Basic,
        };
        context.submit(
            Self::about_device(device, What::Knock(need), context),
            SilenceRule::Tentative { attempts: 1 },
        );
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
            abilities.doubt();
        }
        if let Some(need) = abilities.next_probe(context.now) {
            let attempts = abilities.of(need).attempts();
            return context.submit(
                Self::about_device(device, What::Probe(need), context),
                SilenceRule::Tentative { attempts },
            );
        }
        context.provide(abilities.wide | abilities.narrow);
        let (plan, of) = (context.plan, &context.plan.devices[device as usize]);
        let submit_all = |block: Block, context: &mut SweepContext<'_>| {
            for &Run { row, port, more } in plan.runs(of) {
                let first = Token::Pma(Ask {
                    device,
                    row,
                    port,
                    what: What::Read(block),
                });
                context
                    .engine
                    .submit_run(of.target, first, more, SilenceRule::Normal);
            }
        };
        let is_switch = !of.rows.is_empty()
            && plan.topology.node_of(of.rows.start as usize).kind == NodeType::Switch;
        if !is_switch && of.rows.len() > 1 {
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
        if !counters.is_empty() {
            let saturated = decode(block, data, counters, &mut context.readings.columns, row);
            context.readings.ports[row].known |= counters;
            context.readings.ports[row].saturated |= saturated;
        }
        if !paired.is_empty() && context.readings.ports[row].widths != Widths::Agreed {
            widths::note(block, data, paired, row, context.readings);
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

    /// The Set follows the reading at once, as what is counted between the two is lost.
    #[inline(never)]
    fn clear_if_near_limit(&mut self, ask: Ask, context: &mut SweepContext<'_>) {
        let row = ask.row as usize;
        let just_cleared = self
            .just_cleared
            .remove(&context.plan.topology.keys()[row])
            .unwrap_or_default();
        let is_near = |&counter: &Counter| {
            let (Some(value), Some(at)) = (
                context.readings.get(row, counter),
                Block::Basic.position(counter),
            ) else {
                return false;
            };
            let before = if just_cleared.contains(counter) {
                Some(0)
            } else {
                context.last.get(row, counter)
            };
            may_fill(value, before, at.field.max())
        };
        let counters: CounterSet = context.readings.ports[row]
            .narrow
            .iter()
            .filter(is_near)
            .collect();
        if !counters.is_empty() {
            self.clearing.insert(ask.row, counters);
            context.submit(
                Ask {
                    what: What::Clear,
                    ..ask
                },
                SilenceRule::Tentative { attempts: 1 },
            );
        }
    }

    /// With `certain` false it is not known whether the clear happened, and so neither is the next delta.
    fn cleared(&mut self, ask: Ask, certain: bool, context: &mut SweepContext<'_>) {
        let (key, counters) = (
            context.plan.topology.keys()[ask.row as usize],
            self.clearing.remove(&ask.row).unwrap_or_default(),
        );
        let unknown = if certain { CounterSet::NONE } else { counters };
        self.just_cleared.insert(key, counters);
        context.notes.clears.push(Restart {
            key,
            counters,
            unknown,
            unexpected: false,
        });
    }

    fn model(&mut self, ask: Ask) -> Option<&mut Model> {
        self.models
            .get_mut(self.abilities[ask.device as usize].model? as usize)
    }

    #[cold]
    fn learned(&mut self, ask: Ask, data: &pma::Data, context: &mut SweepContext<'_>) {
        match ask.what {
            What::Knock(_) => self.returned(ask.device, context),
            What::Probe(need) => {
                let abilities = &mut self.abilities[ask.device as usize];
                if let (Need::Class, Some(class)) = (need, ClassPortInfo::decode(data)) {
                    abilities.set_class(&class);
                    abilities.model = None;
                }
                abilities.of(need).answered();
                abilities.settle();
                self.begin(ask.device, context);
            }
            What::TryDetails => self
                .model(ask)
                .into_iter()
                .for_each(|model| model.details.answered()),
            What::Tick => {
                self.version += 1;
                if let Some(model) = self.model(ask) {
                    model.tick = Some(pma::TICK.get(data) as u8);
                    model.tick_support.answered();
                }
            }
            What::Clear => self.cleared(ask, true, context),
            What::Vouch(block) => self.vouch_for_details(ask, block, data, context),
            What::Read(_) => {}
        }
    }

    /// It may have other firmware now, so all is asked again.
    fn returned(&mut self, device: u32, context: &mut SweepContext<'_>) {
        self.abilities
            .get_mut(device as usize)
            .into_iter()
            .for_each(Abilities::doubt);
        self.begin(device, context);
    }

    #[cold]
    pub fn failed(&mut self, ask: Ask, failure: Failure, context: &mut SweepContext<'_>) {
        use header::Status as S;
        let lacks = matches!(failure, Failure::Refused(status) if [S::BAD_VERSION, S::BAD_METHOD, S::BAD_ATTRIBUTE].contains(&status.code()));
        let (now, alive) = (context.now, context.notes.alive[ask.device as usize]);
        context.notes.troubled.push(ask.device);
        let this_port_only =
            matches!(failure, Failure::Refused(status) if status.code() == S::BAD_FIELD);
        match ask.what {
            What::Knock(_) if alive => self.returned(ask.device, context),
            What::Probe(need) => {
                let abilities = &mut self.abilities[ask.device as usize];
                // It has answered ClassPortInfo, and ignores both kinds of counters.
                let is_locked =
                    failure == Failure::Silence && need == Need::Basic && abilities.wide.is_empty();
                if is_locked
                    && abilities.advertises_pm_key()
                    && !std::mem::replace(&mut self.warned_of_pm_key, true)
                {
                    warn_of_pm_key(ask, context);
                }
                let support = abilities.of(need);
                match this_port_only && need != Need::Class {
                    true => support.answered(),
                    false if alive || support.is_lacking() => support.failed(now, lacks),
                    false => return,
                }
                let decided = !support.wants_probe(now);
                abilities.settle();
                if decided {
                    // Silence is a lack only if the device goes on to answer. If not, it is silent as a whole.
                    context.notes.alive[ask.device as usize] = failure != Failure::Silence;
                    self.begin(ask.device, context);
                }
            }
            What::Read(Block::DiscardDetails) => {
                let abilities = &mut self.abilities[ask.device as usize];
                abilities.details_owed = true;
                if abilities.details.wants_probe(now) {
                    abilities.details.failed(now, lacks);
                }
            }
            What::Vouch(_) => self.abilities[ask.device as usize].details_owed = true,
            // One port's failure may be the whole attribute's. The next sweep's probe will tell.
            What::Read(block) if lacks || failure == Failure::Silence => {
                let need = if block == Block::Extended {
                    Need::Extended
                } else {
                    Need::Basic
                };
                self.abilities[ask.device as usize].of(need).proven = false;
            }
            What::TryDetails => self
                .model(ask)
                .into_iter()
                .for_each(|model| model.details.failed(now, lacks)),
            What::Tick => self
                .model(ask)
                .into_iter()
                .for_each(|model| model.tick_support.failed(now, lacks)),
            What::Clear => {
                context.readings.ports[ask.row as usize].clear_failed = true;
                match failure {
                    Failure::Silence => self.cleared(ask, false, context),
                    Failure::Refused(_) => _ = self.clearing.remove(&ask.row),
                }
            }
            _ => {}
        }
    }

    /// Once every port is read: tries the optional attributes on one device of each kind that has
    /// not shown them yet. A different one each `turn`, in case that one is at fault. Never the subnet
    /// manager's: ibsim passes what it cannot answer to the OpenSM there, which crashes.
    pub fn study_models(
        &mut self,
        discovery: &Discovery,
        turn: u64,
        context: &mut SweepContext<'_>,
    ) {
        let (order, now) = (&context.plan.order, context.now);
        for &device in order {
            let Some(abilities) = self.abilities.get_mut(device as usize) else {
                continue;
            };
            if abilities.model.is_none() && abilities.is_settled(now) {
                let key = abilities.model_key(
                    discovery
                        .device(context.plan.devices[device as usize].end)
                        .1,
                );
                abilities.model = Some(*self.model_index.entry(key).or_insert_with(|| {
                    self.models.push(Model::new(key));
                    self.models.len() as u32 - 1
                }));
                self.version += 1;
            }
            if let Some(model) = abilities.model.filter(|_| abilities.widths_disagree) {
                self.models[model as usize].widths_disagree = true;
            }
        }
        for (index, model) in (0..).zip(&self.models) {
            let tries = [
                (What::Tick, model.tick_support, model.counts_wait()),
                (What::TryDetails, model.details, model.is_switch()),
            ];
            for (what, support, _) in tries
                .into_iter()
                .filter(|(_, support, useful)| *useful && support.wants_probe(now))
            {
                let of_model = |&&device: &&u32| {
                    context.notes.alive[device as usize]
                        && self
                            .abilities
                            .get(device as usize)
                            .is_some_and(|of| of.model == Some(index))
                        && !discovery.hosts_manager(context.plan.devices[device as usize].end)
                };
                let (before, after) = order.split_at(turn as usize % order.len().max(1));
                if let Some(&device) = after.iter().chain(before).find(of_model) {
                    context.submit(
                        Self::about_device(device, what, context),
                        SilenceRule::Tentative {
                            attempts: support.attempts(),
                        },
                    );
                }
            }
        }
    }
}
