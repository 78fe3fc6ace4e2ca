//! Takes the outcome of each step.

use mad_codec::fec::{FecCounts, PortInfoExtended};
use mad_codec::header::Status;
use mad_codec::pma::{self, ClassPortInfo, capability};
use mad_codec::smp;
use mad_codec::vendor::{
    self, CableKind, Chassis, FanAlarms, FanSpeed, Fans, Features, GeneralInfo, Histogram,
    HistogramBins, LaneMap, LinkDown, Module, Operation, PortMap, Register, Retransmissions,
    Statistics, Temperature,
};

use super::Shared;
use super::device::{Device, Progress, RegisterCounts};
use super::step::{Item, Step, is_reed_solomon, note_unanswered};
use crate::engine::Failure;
use crate::sweep::{Answer, Visit};
use crate::{MILLISECOND, Nanos};

/// A device that takes longer than this has better things to do.
const SLOW: Nanos = 100 * MILLISECOND;
/// A module is read at every so many visits, since that may wait on its I²C bus.
const VISITS_BETWEEN_OPTICS: u32 = 3;
const VISITS_BETWEEN_COPPER: u32 = 12;

pub(super) fn take(
    shared: &mut Shared,
    device: &mut Device,
    progress: &mut Progress,
    visit: &Visit,
    step: Step,
    outcome: Result<Answer<'_>, Failure>,
    now: Nanos,
) {
    let answer = match outcome {
        Ok(answer) => answer,
        Err(failure) => return take_failure(shared, device, progress, visit, step, failure, now),
    };
    shared
        .support
        .answered(step.item.model(device, visit), step.item);
    if answer.round_trip > SLOW {
        progress.note_slow_answer();
    }
    let taken = match step.place {
        None => take_of_device(device, progress, step, answer.mad),
        Some(_) => take_of_port(shared, device, progress, visit, step, answer.mad, now),
    };
    if taken.is_none() {
        note_unanswered(progress, step);
    }
}

fn take_failure(
    shared: &mut Shared,
    device: &mut Device,
    progress: &mut Progress,
    visit: &Visit,
    step: Step,
    failure: Failure,
    now: Nanos,
) {
    let model = step.item.model(device, visit);
    let node = visit.node().guid;
    let status = match failure {
        Failure::Refused(status) if !status.is_busy() => status,
        _ => {
            progress.note_slow_answer();
            note_unanswered(progress, step);
            if failure == Failure::Silence {
                shared.support.failed(model, step.item, node, failure, now);
            }
            return;
        }
    };
    let is_about_the_index = status.code() == Status::BAD_FIELD;
    match (step.item, device.port_mut(step.port(visit))) {
        // A chip's local ports have gaps.
        (Item::Register(Register::PortMap), _) if is_about_the_index => {
            device.mapped_through = step.index;
            return;
        }
        (Item::Register(Register::FanSpeed), _) if is_about_the_index => {
            device.fans = device.fans.map(|fans| fans & !(1 << step.index));
            return;
        }
        (item, Some(port)) if is_about_the_index => port.link.refused.insert(item),
        (item, _) => device.refused.insert(item),
    }
    shared.support.failed(model, step.item, node, failure, now);
}

/// `None` if the reply is cut short.
fn take_of_device(
    device: &mut Device,
    progress: &mut Progress,
    step: Step,
    mad: &[u8],
) -> Option<()> {
    let register = mad.get(vendor::REGISTER)?;
    match step.item {
        Item::GeneralInfo => {
            let info = GeneralInfo::decode(mad.get(vendor::DATA)?)?;
            let has_restarted = |old: &GeneralInfo| {
                info.uptime_seconds < old.uptime_seconds || info.firmware != old.firmware
            };
            if device.info.as_ref().is_some_and(has_restarted) {
                device.forget_registers();
            }
            device.info = Some(info);
            progress.has_info = true;
        }
        Item::PmaClass => {
            let class = ClassPortInfo::decode(pma::data(mad)?)?;
            device.has_rs_counters = Some(class.capabilities & capability::RS_FEC_COUNTERS != 0);
        }
        Item::Register(Register::Features) => device.features = Some(Features::decode(register)?),
        Item::Register(Register::Chassis) => device.chassis = Some(Chassis::decode(register)?),
        Item::Register(Register::Fans) => device.fans = Some(Fans::decode(register)?.present),
        Item::Register(Register::Temperature) => {
            progress.temperature = Temperature::decode(register)
        }
        Item::Register(Register::FanAlarms) => progress.fan_alarms = FanAlarms::decode(register),
        Item::Register(Register::FanSpeed) => {
            let rpm = FanSpeed::decode(register)?.rpm;
            progress.slowest_fan_rpm =
                Some(progress.slowest_fan_rpm.map_or(rpm, |other| other.min(rpm)));
        }
        Item::Register(Register::PortMap) => {
            let number = u8::try_from(PortMap::decode(register)?.port).unwrap_or(0);
            // As in mstlink, the first local port that has the number counts.
            if let Some(port) = device.port_mut(number) {
                port.local.get_or_insert(step.index);
            }
            device.mapped_through = step.index;
        }
        _ => {}
    }
    Some(())
}

fn take_of_port(
    shared: &mut Shared,
    device: &mut Device,
    progress: &mut Progress,
    visit: &Visit,
    step: Step,
    mad: &[u8],
    now: Nanos,
) -> Option<()> {
    let register = mad.get(vendor::REGISTER)?;
    let reading = &mut progress.ports[usize::from(step.place?)];
    let counts = &mut reading.counts;
    let is_reed_solomon = is_reed_solomon(device, &device.port(step.port(visit))?.link);
    let visits = device.visits;
    let link = &mut device.port_mut(step.port(visit))?.link;
    match step.item {
        Item::FecMode => {
            link.mode = PortInfoExtended::decode(smp::data(mad)?)?.fec();
            if let (Some(mode), Some((_, Some(peer)))) = (link.mode, link.shape) {
                shared.peer_modes.insert(peer, mode);
            }
        }
        Item::FecCounters => {
            let lanes = link.shape?.0.lanes;
            counts.standard = Some(FecCounts::decode(pma::data(mad)?, is_reed_solomon?, lanes));
            if counts.registers.is_none() {
                counts.at = now;
            }
        }
        Item::Register(Register::LinkDown) => link.last_down = Some(LinkDown::decode(register)?),
        Item::Register(Register::Operation) => {
            let operation = Operation::decode(register)?;
            link.mode = operation.mode().or(link.mode);
            link.retransmits = operation.retransmits();
        }
        Item::Register(Register::LaneMap) => link.lanes = Some(LaneMap::decode(register)?),
        Item::Register(Register::HistogramBins) => {
            link.bins = Some(HistogramBins::decode(register)?).filter(|bins| bins.mode.is_some());
        }
        Item::Register(Register::Statistics) => {
            counts.at = now;
            counts.registers = Some(Box::new(RegisterCounts {
                statistics: Statistics::decode(register)?,
                retransmissions: None,
                histogram: None,
            }));
        }
        Item::Register(Register::Histogram) => {
            counts.registers.as_mut()?.histogram = Histogram::decode(register);
        }
        Item::Register(Register::Retransmissions) => {
            counts.registers.as_mut()?.retransmissions = Retransmissions::decode(register);
        }
        Item::Register(asked @ (Register::Module | Register::ModuleInMicrowatts)) => {
            let module = Module::decode(register, asked == Register::ModuleInMicrowatts)?;
            link.module_due = visits
                + match module.kind {
                    CableKind::Copper => VISITS_BETWEEN_COPPER,
                    _ => VISITS_BETWEEN_OPTICS,
                };
            reading.module = Some(module);
        }
        _ => {}
    }
    link.known.insert(step.item);
    Some(())
}
