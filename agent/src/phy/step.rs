//! The questions of a visit: which there are, in what order, and when each is worth asking.

use mad_codec::fec::FecMode;
use mad_codec::header::method;
use mad_codec::link::Speed;
use mad_codec::smp::{self, Route};
use mad_codec::vendor::{self, Register};
use mad_codec::{Mad, NodeType, pma};

use super::device::{Device, Link, Port, Progress};
use super::support::Model;
use super::{Scope, Shared};
use crate::Nanos;
use crate::engine::Failure;
use crate::sweep::{Question, Service, Visit};

/// A port's items, in the order in which they are asked. The later ones depend on the earlier.
const OF_A_PORT: [Item; 11] = [
    Item::Register(Register::LinkDown),
    Item::Register(Register::Operation),
    Item::FecMode,
    Item::Register(Register::LaneMap),
    Item::Register(Register::HistogramBins),
    Item::Register(Register::Statistics),
    Item::Register(Register::Histogram),
    Item::Register(Register::Retransmissions),
    Item::FecCounters,
    Item::Register(Register::ModuleInMicrowatts),
    Item::Register(Register::Module),
];
const TACHOMETERS: u8 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Item {
    GeneralInfo,
    /// The PMA's ClassPortInfo.
    PmaClass,
    FecMode,
    FecCounters,
    Register(Register),
}

impl Item {
    const OTHERS: [Item; 4] = [
        Item::GeneralInfo,
        Item::PmaClass,
        Item::FecMode,
        Item::FecCounters,
    ];

    fn number(self) -> u8 {
        match self {
            Item::GeneralInfo => 0,
            Item::PmaClass => 1,
            Item::FecMode => 2,
            Item::FecCounters => 3,
            Item::Register(register) => Item::OTHERS.len() as u8 + register as u8,
        }
    }

    fn from_number(number: u8) -> Item {
        let number = usize::from(number);
        match number.checked_sub(Item::OTHERS.len()) {
            None => Item::OTHERS[number],
            Some(register) => Item::Register(Register::ALL[register]),
        }
    }

    pub fn service(self) -> Service {
        match self {
            Item::FecMode => Service::Sma,
            Item::PmaClass | Item::FecCounters => Service::Pma,
            Item::GeneralInfo | Item::Register(_) => Service::Vendor,
        }
    }

    /// The devices that answer this item alike. GeneralInfo is asked before the firmware is known.
    pub fn model(self, device: &Device, visit: &Visit) -> Model {
        let info = device.info.as_ref().filter(|_| self != Item::GeneralInfo);
        Model::of(visit.node(), info)
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct ItemSet(u32);

impl ItemSet {
    pub fn contains(self, item: Item) -> bool {
        self.0 >> item.number() & 1 == 1
    }

    pub fn insert(&mut self, item: Item) {
        self.0 |= 1 << item.number();
    }
}

/// One Get.
#[derive(Clone, Copy, Debug)]
pub(super) struct Step {
    pub item: Item,
    /// Which of the visit's ports it is about, if it is about one.
    pub place: Option<u8>,
    /// The local port or the tachometer that a register is asked for.
    pub index: u8,
}

impl From<Step> for Question {
    fn from(step: Step) -> Question {
        let place = step.place.unwrap_or(0);
        Question::from_be_bytes([
            step.item.number(),
            step.place.is_some().into(),
            place,
            step.index,
        ])
    }
}

impl From<Question> for Step {
    fn from(question: Question) -> Step {
        let [item, has_place, place, index] = question.to_be_bytes();
        Step {
            item: Item::from_number(item),
            place: (has_place == 1).then_some(place),
            index,
        }
    }
}

impl Step {
    /// The number of the port that it is about, or 0.
    pub fn port(self, visit: &Visit) -> u8 {
        self.place
            .map_or(0, |place| visit.ports()[usize::from(place)].number)
    }

    pub fn encode(self, visit: &Visit, vs_key: u64, mad: &mut Mad) {
        let port = self.port(visit);
        match self.item {
            Item::GeneralInfo => {
                vendor::encode_get(mad, vendor::attribute::GENERAL_INFO, 0, vs_key)
            }
            Item::Register(register) => register.encode_get(mad, self.index, vs_key),
            Item::PmaClass => {
                pma::encode_request(mad, method::GET, pma::attribute::CLASS_PORT_INFO, 0)
            }
            Item::FecCounters => {
                pma::encode_request(
                    mad,
                    method::GET,
                    pma::attribute::EXTENDED_SPEEDS_COUNTERS,
                    port,
                );
            }
            Item::FecMode => {
                let m_key = visit.sma.map_or(0, |sma| sma.m_key);
                let attribute = smp::attribute::PORT_INFO_EXTENDED;
                smp::encode_get(mad, &Route::Lid(visit.lid), attribute, port.into(), m_key);
            }
        }
    }
}

/// Every step that a visit might take.
pub(super) fn steps(scope: Scope, device: &Device, visit: &Visit) -> Vec<Step> {
    let node = visit.node();
    let reads_registers = scope == Scope::All && node.vendor_id == vendor::NVIDIA;
    let mut steps = Vec::new();
    let mut add = |item: Item, place: Option<u8>, index: u8| {
        if reads_registers || !matches!(item, Item::Register(_)) {
            steps.push(Step { item, place, index });
        }
    };
    if node.vendor_id == vendor::NVIDIA {
        add(Item::GeneralInfo, None, 0);
    }
    add(Item::PmaClass, None, 0);
    add(Item::Register(Register::Features), None, 0);
    add(Item::Register(Register::Temperature), None, 0);
    if node.kind == NodeType::Switch {
        for register in [Register::Chassis, Register::Fans, Register::FanAlarms] {
            add(Item::Register(register), None, 0);
        }
        for tachometer in 0..TACHOMETERS {
            add(Item::Register(Register::FanSpeed), None, tachometer);
        }
        // A chip whose numbering is not known keeps its ports' registers to itself.
        for local in 1..=vendor::last_local_port(node.device_id).unwrap_or(0) {
            add(Item::Register(Register::PortMap), None, local);
        }
    } else if visit.rows.len() > 1 {
        // Whether the counters of a multi-plane port are one plane's or their sum is not established.
        return steps;
    }
    for (place, port) in (0..=u8::MAX).zip(visit.ports()) {
        if device.port(port.number).is_some() {
            for item in OF_A_PORT {
                add(item, Some(place), 0);
            }
        }
    }
    steps
}

/// The next step that is worth a request.
pub(super) fn next(
    shared: &mut Shared,
    device: &Device,
    progress: &mut Progress,
    visit: &Visit,
    now: Nanos,
) -> Option<Step> {
    while !progress.is_cut_short() {
        let mut step = progress.steps.next()?;
        let port = device.port(step.port(visit));
        let is_wanted = match (step.item, port) {
            (Item::Register(_), _) if !has_registers(device, progress) => false,
            (item, Some(port)) => {
                is_wanted_of_port(item, step.place, device, port, progress, visit)
            }
            (item, None) => is_wanted_of_device(item, step.index, device),
        };
        if !is_wanted || device.has_refused(step.item, port) {
            continue;
        }
        if let (Item::Register(_), Some(port)) = (step.item, port) {
            let Some(local) = local_port(port, step.port(visit), visit) else {
                continue;
            };
            step.index = local;
        }
        match shared
            .support
            .lack(step.item.model(device, visit), step.item, now)
        {
            Some(Failure::Silence) => {
                note_unanswered(progress, step);
                continue;
            }
            Some(Failure::Refused(_)) => continue,
            None => {}
        }
        if step.item == Item::FecMode {
            if shared.smp_pace.available(now) == 0 {
                continue;
            }
            shared.smp_pace.spend(now, 1);
        }
        return Some(step);
    }
    None
}

/// Notes which ports lack their counts because `step` has no answer.
pub(super) fn note_unanswered(progress: &mut Progress, step: Step) {
    let gives_counts = matches!(
        step.item,
        Item::FecCounters | Item::Register(Register::Statistics)
    );
    match (step.item, step.place) {
        (_, Some(place)) if gives_counts => progress.ports[usize::from(place)].is_unanswered = true,
        (
            Item::GeneralInfo
            | Item::PmaClass
            | Item::Register(Register::Features | Register::PortMap),
            _,
        ) => {
            for port in &mut progress.ports {
                port.is_unanswered = true;
            }
        }
        _ => {}
    }
}

fn has_registers(device: &Device, progress: &Progress) -> bool {
    progress.has_info && device.info.as_ref().is_some_and(|info| info.has_registers)
}

/// An adapter's first port is local port 1. How its second is asked is not established.
fn local_port(port: &Port, number: u8, visit: &Visit) -> Option<u8> {
    match visit.node().kind {
        NodeType::Switch => port.local,
        _ => (number == 1).then_some(1),
    }
}

fn is_wanted_of_device(item: Item, index: u8, device: &Device) -> bool {
    let fans = device.fans.unwrap_or(0);
    match item {
        Item::PmaClass => {
            let has_fec = |port: &Port| may_have_fec(&port.link);
            device.has_rs_counters.is_none() && device.ports.iter().any(has_fec)
        }
        Item::Register(Register::Features) => device.features.is_none(),
        Item::Register(Register::Chassis) => device.chassis.is_none(),
        Item::Register(Register::Fans) => device.fans.is_none(),
        Item::Register(Register::FanAlarms) => fans != 0,
        Item::Register(Register::FanSpeed) => fans >> index & 1 == 1,
        Item::Register(Register::PortMap) => {
            index - 1 == device.mapped_through
                && device.ports.iter().any(|port| port.local.is_none())
        }
        _ => true,
    }
}

fn is_wanted_of_port(
    item: Item,
    place: Option<u8>,
    device: &Device,
    port: &Port,
    progress: &Progress,
    visit: &Visit,
) -> bool {
    let link = &port.link;
    let reading = &progress.ports[usize::from(place.unwrap_or(0))];
    let features = device.features.unwrap_or_default();
    let is_up = link.shape.is_some();
    let is_unknown = !link.known.contains(item);
    let has_statistics = reading.counts.registers.is_some();
    // What is in the cage of a port that is down is read once, since it may have been pulled.
    let is_module_due = features.diagnostics
        && if is_up {
            device.visits >= link.module_due
        } else {
            reading.is_new
        };
    match item {
        Item::FecMode => {
            let is_offered = visit.sma.is_some_and(|sma| sma.has_port_info_extended);
            is_offered && is_unknown && link.mode.is_none() && may_have_fec(link)
        }
        Item::FecCounters => is_reed_solomon(device, link).is_some(),
        Item::Register(Register::LinkDown) => {
            features.diagnostics && is_unknown && (is_up || reading.is_new)
        }
        Item::Register(Register::Operation) => features.diagnostics && is_unknown && is_up,
        Item::Register(Register::LaneMap) => is_module_due && is_unknown && is_up,
        Item::Register(Register::HistogramBins) => {
            features.statistics && is_unknown && link.mode.is_some_and(FecMode::is_reed_solomon)
        }
        Item::Register(Register::Statistics) => features.statistics && is_up,
        Item::Register(Register::Histogram) => has_statistics && link.bins.is_some(),
        Item::Register(Register::Retransmissions) => {
            has_statistics && link.retransmits == Some(true)
        }
        Item::Register(Register::ModuleInMicrowatts) => is_module_due && features.microwatts,
        Item::Register(Register::Module) => is_module_due && !features.microwatts,
        _ => false,
    }
}

fn may_have_fec(link: &Link) -> bool {
    link.shape.is_some_and(|(rate, _)| rate.speed >= Speed::Fdr)
}

/// Which layout a port's standard counters have. `None` if they count nothing, or it is not known.
pub(super) fn is_reed_solomon(device: &Device, link: &Link) -> Option<bool> {
    let (rate, _) = link.shape?;
    let has_rs_counters = device.has_rs_counters?;
    match link.mode {
        Some(FecMode::Firecode) => Some(false),
        Some(mode) => (mode.is_reed_solomon() && has_rs_counters).then_some(true),
        // From HDR on, a link cannot run without a Reed-Solomon code.
        None => (rate.speed >= Speed::Hdr && has_rs_counters).then_some(true),
    }
}
