//! Reading Omni-Path PMAs: many ports' traffic in one MAD, and their errors only where those moved.
//!
//! Each port's traffic comes with the sum of its error counters. While that stands still, the port's
//! last reading of them is carried forward. Raw values are carried, so an error that the sum hides
//! is late and not lost: it shows when the errors are next read.
//!
//! Errors come after the traffic, which therefore cannot show that the LID moved in between. So errors
//! that have changed count only once the traffic has been read again, and follows.

mod rows;

use mad_codec::header;
use mad_codec::opa::pma::{Block, Clear, Get, PortBlock, Ports};
use mad_codec::{Counter, CounterSet, Gauge, Mad, opa};
use model::{Reading, Readings, Status};

use super::context::{DATA, SweepContext};
use super::{Settings, Token};
use crate::discovery::Discovery;
use crate::engine::{Failure, SilenceRule};
use rows::{near_limit, note_clear, vl_readings, write};

/// A device's errors are read once in so many sweeps whatever their sums say, since one counter can
/// rise by as much as others are reset. Devices take turns.
const FULL_READ_SWEEPS: u32 = 60;
const MAX_VLS: usize = opa::ALL_VLS.count_ones() as usize;

#[derive(Clone, Copy, Debug)]
pub(super) struct Ask {
    pub device: u32,
    /// An index into [`Reader::requests`].
    request: u32,
}

#[derive(Clone, Copy)]
enum Request {
    Read(Get),
    /// Whether a device that was silent is back.
    Ping(Get),
    /// Traffic once more, to see that the errors came from the same device.
    Recheck(Get),
    Clear {
        row: u32,
        clear: Clear,
    },
}

#[derive(Clone, Default)]
struct Device {
    /// Indexed by port number.
    ports: Vec<Port>,
    /// This sweep's requests for traffic that have not ended.
    reads_out: u32,
    /// The rows whose errors are to be read once all of those requests have ended.
    moved: Vec<u32>,
}

/// What a port said when its traffic was last read.
#[derive(Clone, Copy, Default)]
struct Port {
    /// When it was read. The ledger's last reading has this time only if that reading was accepted.
    at_us: Option<i64>,
    error_summary: u64,
    vl_mask: u32,
    /// The discards of each virtual lane in the mask, which the ledger's last reading does not give.
    vl_discards: [u64; MAX_VLS],
}

pub(super) struct Reader {
    devices: Vec<Device>,
    /// Every request of this sweep.
    requests: Vec<Request>,
    /// By row; empty unless lanes are read.
    vl_masks: Vec<u32>,
    sweeps: u32,
    reads_vls: bool,
    clears_saturating: bool,
}

impl Reader {
    pub fn new(settings: &Settings) -> Reader {
        Reader {
            devices: Vec::new(),
            requests: Vec::new(),
            vl_masks: Vec::new(),
            sweeps: 0,
            reads_vls: settings.vl_counters,
            clears_saturating: settings.clear_saturating,
        }
    }

    pub fn start(&mut self, discovery: &Discovery, context: &mut SweepContext<'_>) {
        self.sweeps = (self.sweeps + 1) % FULL_READ_SWEEPS;
        self.requests.clear();
        self.devices
            .resize(context.plan.devices.len(), Device::default());
        context.provide(Block::Status.counters());
        if !self.reads_vls {
            return;
        }
        self.vl_masks = context
            .plan
            .ends
            .iter()
            .map(|&end| discovery.vls(end))
            .collect();
        let lane = |vl: u8| {
            let blank = |(blank, mask): (&Reading, &u32)| match mask >> vl & 1 {
                1 => *blank,
                _ => Reading {
                    status: Status::Skipped,
                    ..Reading::default()
                },
            };
            let ports = context
                .plan
                .blank
                .iter()
                .zip(&self.vl_masks)
                .map(blank)
                .collect();
            let mut lane = Readings {
                clock: context.readings.clock,
                ports,
                ..Readings::default()
            };
            lane.provide(Block::Status.lane_counters());
            (vl, lane)
        };
        context.readings.vls = opa::vls(self.vl_masks.iter().fold(0, |any, mask| any | mask))
            .map(lane)
            .collect();
    }

    #[inline(never)]
    pub fn encode(&self, ask: &Ask, mad: &mut Mad) {
        match &self.requests[ask.request as usize] {
            Request::Read(get) | Request::Ping(get) | Request::Recheck(get) => get.encode(mad),
            Request::Clear { clear, .. } => clear.encode(mad),
        }
    }

    fn submit(&mut self, device: u32, request: Request, context: &mut SweepContext<'_>) {
        let ask = Ask {
            device,
            request: self.requests.len() as u32,
        };
        let target = context.plan.devices[device as usize].target;
        let silence_rule = match request {
            Request::Read(get) => {
                self.devices[device as usize].reads_out += u32::from(get.block == Block::Data);
                SilenceRule::Normal
            }
            Request::Recheck(_) => SilenceRule::Normal,
            _ => SilenceRule::Tentative { attempts: 1 },
        };
        self.requests.push(request);
        context
            .engine
            .submit(target, Token::OmniPath(ask), silence_rule);
    }

    /// Asks for `rows` in as few MADs as can be. The ports of one MAD all have the same lanes.
    fn submit_reads(
        &mut self,
        device: u32,
        block: Block,
        mut rows: Vec<u32>,
        context: &mut SweepContext<'_>,
    ) {
        let mask =
            |reader: &Reader, row: u32| reader.vl_masks.get(row as usize).copied().unwrap_or(0);
        rows.sort_by_key(|&row| mask(self, row));
        let mut rest = &rows[..];
        while let Some(&first) = rest.first() {
            let vl_mask = mask(self, first);
            let alike = rest
                .iter()
                .take(block.ports_per_mad(vl_mask))
                .take_while(|&&row| mask(self, row) == vl_mask);
            let ports: Ports = alike
                .map(|&row| context.plan.ends[row as usize].port)
                .collect();
            rest = &rest[ports.count()..];
            self.submit(
                device,
                Request::Read(Get {
                    block,
                    ports,
                    vl_mask,
                }),
                context,
            );
        }
    }

    fn wanted_rows(device: u32, context: &SweepContext<'_>) -> Vec<u32> {
        context.plan.devices[device as usize]
            .rows
            .clone()
            .filter(|&row| context.is_wanted(row))
            .collect()
    }

    pub fn begin(&mut self, device: u32, context: &mut SweepContext<'_>) {
        let state = &mut self.devices[device as usize];
        state.reads_out = 0;
        state.moved = Vec::new();
        self.submit_reads(
            device,
            Block::Data,
            Self::wanted_rows(device, context),
            context,
        );
    }

    /// Asks a silent device for one port's traffic. It names another port each time, in case one is at fault.
    pub fn ping(&mut self, device: u32, context: &mut SweepContext<'_>) {
        let rows = Self::wanted_rows(device, context);
        let turn = context.plan.devices[device as usize].silent_sweeps;
        let row = rows.get(turn as usize % rows.len().max(1));
        let ports = row
            .map(|&row| context.plan.ends[row as usize].port)
            .into_iter()
            .collect();
        self.submit(
            device,
            Request::Ping(Get {
                block: Block::Data,
                ports,
                vl_mask: 0,
            }),
            context,
        );
    }

    pub fn answered(&mut self, ask: Ask, mad: &[u8], context: &mut SweepContext<'_>) {
        let get = match self.requests[ask.request as usize] {
            Request::Read(get) => get,
            Request::Ping(_) => return self.begin(ask.device, context),
            Request::Recheck(get) => return self.recheck_errors(ask.device, get, mad, context),
            Request::Clear { row, clear } => {
                return note_clear(row, clear, CounterSet::NONE, context);
            }
        };
        let Some(ports) = get.read(mad) else {
            return self.failed(ask, Failure::Refused(header::Status::BAD_FIELD), context);
        };
        // Both are in the order of the ports' numbers.
        let plan = context.plan;
        let device = ask.device;
        let mut rows = plan.devices[device as usize]
            .rows
            .clone()
            .map(|row| row as usize);
        let mut changed = Vec::new();
        for port in ports {
            let Some(row) = rows.find(|&row| plan.ends[row].port == port.number()) else {
                break;
            };
            write(context.readings, row, port.values().iter());
            for (vl, values) in port.lanes() {
                if let Some(readings) = vl_readings(context.readings, vl) {
                    write(readings, row, values.iter());
                }
            }
            match get.block {
                Block::Data => self.traffic_read(device, row, &port, get.vl_mask, context),
                _ => {
                    let discards = port
                        .lanes()
                        .flat_map(|(_, values)| values.iter())
                        .map(|(_, value)| value);
                    let kept = &mut self.devices[device as usize].ports[usize::from(port.number())]
                        .vl_discards;
                    for (kept, value) in kept.iter_mut().zip(discards) {
                        *kept = value;
                    }
                    let is_unchanged =
                        |(counter, value)| context.last.get(row, counter) == Some(value);
                    if port.values().iter().all(is_unchanged) {
                        self.complete(device, row, context);
                    } else {
                        changed.push(port.number());
                    }
                }
            }
        }
        for numbers in changed.chunks(Block::Data.ports_per_mad(0)) {
            let get = Get {
                block: Block::Data,
                ports: numbers.iter().copied().collect(),
                vl_mask: 0,
            };
            self.submit(device, Request::Recheck(get), context);
        }
        self.read_ended(device, get, context);
    }

    /// Completes the rows whose traffic follows from their first reading. The others stay unread.
    fn recheck_errors(
        &mut self,
        device: u32,
        get: Get,
        mad: &[u8],
        context: &mut SweepContext<'_>,
    ) {
        let plan = context.plan;
        let mut rows = plan.devices[device as usize]
            .rows
            .clone()
            .map(|row| row as usize);
        let mut completed = 0;
        for port in get.read(mad).into_iter().flatten() {
            let Some(row) = rows.find(|&row| plan.ends[row].port == port.number()) else {
                break;
            };
            let follows = |(counter, words)| {
                !DATA.contains(counter) || context.data_follows(row, counter, words)
            };
            if port.values().iter().all(follows) {
                self.complete(device, row, context);
                completed += 1;
            }
        }
        if completed < get.ports.count() {
            context.notes.troubled.push(device);
        }
    }

    /// Carries the port's errors forward, or notes that they are to be read.
    fn traffic_read(
        &mut self,
        device: u32,
        row: usize,
        block: &PortBlock<'_>,
        vl_mask: u32,
        context: &mut SweepContext<'_>,
    ) {
        let at_us = (context.now / 1000) as i64;
        let number = usize::from(block.number());
        let reading = &mut context.readings.ports[row];
        // Port 0 has no link to judge.
        reading.at_us = at_us;
        reading.gauges[Gauge::LinkQuality as usize] = block.link_quality().filter(|_| number != 0);

        let Device { ports, moved, .. } = &mut self.devices[device as usize];
        ports.resize(ports.len().max(number + 1), Port::default());
        let error_summary = block.error_summary().unwrap_or(u64::MAX);
        let before = ports[number];
        ports[number] = Port {
            at_us: Some(at_us),
            error_summary,
            vl_mask,
            ..before
        };

        let last = context.last;
        let errors = Block::Errors.counters();
        let unbroken =
            before.at_us == Some(last.ports[row].at_us) && last.ports[row].status == Status::Ok;
        let still = (before.error_summary, before.vl_mask) == (error_summary, vl_mask)
            && error_summary != u64::MAX;
        let may_be_cleared = self.clears_saturating && !near_limit(last, last, row).is_empty();
        if !(unbroken && still) || may_be_cleared || device % FULL_READ_SWEEPS == self.sweeps {
            return moved.push(row as u32);
        }
        write(
            context.readings,
            row,
            errors
                .iter()
                .filter_map(|counter| Some((counter, last.get(row, counter)?))),
        );
        for (vl, discards) in opa::vls(vl_mask).zip(before.vl_discards) {
            if let Some(readings) = vl_readings(context.readings, vl) {
                write(readings, row, [(Counter::XmitDiscards, discards)]);
            }
        }
        self.complete(device, row, context);
    }

    /// All of a row is in. A clear follows at once, as what is counted between the two is lost.
    fn complete(&mut self, device: u32, row: usize, context: &mut SweepContext<'_>) {
        let Readings { ports, vls, .. } = context.readings;
        ports[row].status = Status::Ok;
        for reading in vls
            .iter_mut()
            .map(|(_, lane)| &mut lane.ports[row])
            .filter(|lane| !lane.known.is_empty())
        {
            reading.status = Status::Ok;
            reading.at_us = ports[row].at_us;
        }
        let counters = if self.clears_saturating {
            near_limit(context.readings, context.last, row)
        } else {
            CounterSet::NONE
        };
        if !counters.is_empty() {
            let clear = Clear {
                ports: Ports::from_iter([context.plan.ends[row].port]),
                counters,
            };
            self.submit(
                device,
                Request::Clear {
                    row: row as u32,
                    clear,
                },
                context,
            );
        }
    }

    /// The errors wait for the last of a device's traffic, so that they too fill their MADs.
    fn read_ended(&mut self, device: u32, get: Get, context: &mut SweepContext<'_>) {
        let state = &mut self.devices[device as usize];
        state.reads_out -= u32::from(get.block == Block::Data);
        if state.reads_out == 0 && !state.moved.is_empty() {
            let moved = std::mem::take(&mut state.moved);
            self.submit_reads(device, Block::Errors, moved, context);
        }
    }

    #[cold]
    pub fn failed(&mut self, ask: Ask, failure: Failure, context: &mut SweepContext<'_>) {
        use header::Status as S;
        context.notes.troubled.push(ask.device);
        match (self.requests[ask.request as usize], failure) {
            (Request::Read(get), _) => {
                // One port can spoil a request for all, so each half of them is asked again.
                let all_alike =
                    |status: S| status.is_busy() || ![S::OK, S::BAD_FIELD].contains(&status.code());
                if matches!(failure, Failure::Refused(status) if !all_alike(status))
                    && get.ports.count() > 1
                {
                    let half = get.ports.count() / 2;
                    for ports in [
                        get.ports.iter().take(half).collect(),
                        get.ports.iter().skip(half).collect(),
                    ] {
                        self.submit(ask.device, Request::Read(Get { ports, ..get }), context);
                    }
                }
                self.read_ended(ask.device, get, context);
            }
            (Request::Ping(_), Failure::Refused(_)) => self.begin(ask.device, context),
            (Request::Clear { row, clear }, _) => {
                context.readings.ports[row as usize].clear_failed = true;
                if failure == Failure::Silence {
                    note_clear(row, clear, clear.counters, context);
                }
            }
            _ => {}
        }
    }
}
