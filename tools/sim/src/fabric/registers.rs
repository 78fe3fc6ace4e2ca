//! The registers of NVIDIA's devices: those that madsweep reads, and those without which mstlink stops.

use mad_codec::field::Field;
use mad_codec::header::Status;
use mad_codec::link::{Speed, width_code};
use mad_codec::vendor::{
    self, CableKind, Chassis, FanAlarms, FanSpeed, Fans, Features, Histogram, HistogramBins,
    LaneMap, Limits, LinkDown, Module, NO_SUCH_REGISTER, PortMap, Temperature, id,
};

use super::Fabric;
use super::routes::Target;
use super::signal::Cleared;
use crate::Optics;
use crate::hardware::Cable;
use crate::random::fraction;
use crate::topology::{NodeId, PortId};

/// Registers that only mstlink reads.
const PTYS: u16 = 0x5004;
const PMAOS: u16 = 0x5012;
const SLTP: u16 = 0x5027;
const MGIR: u16 = 0x9020;

const QUANTUM_2: u16 = 0xd2f2;
/// Tachometers 1 to 6 and 8 to 9, since real switches have gaps.
const FANS: u16 = 0b11_0111_1110;
const CHIP_LIMIT_C: f64 = 105.0;
const MODULE_LIMITS_C: Limits = Limits {
    low: -10.0,
    high: 80.0,
};
const POWER_LIMITS_DBM: Limits = Limits {
    low: -10.0,
    high: 7.0,
};

impl Fabric {
    /// Turns a request's register into the reply's.
    pub(super) fn read_register(
        &mut self,
        target: Target,
        register: u16,
        data: &mut [u8],
    ) -> Result<(), Status> {
        let asked: [u8; 8] = *data.first_chunk().ok_or(Status::BAD_FIELD)?;
        data[8..].fill(0);
        let node = target.node;
        let is_switch = self.topology.nodes[node].is_switch();
        let has_infiniband_number =
            matches!(register, id::PPCNT | id::PDDR | id::PPHCR) && asked[2] >> 6 == 1;
        let port = if has_infiniband_number {
            self.topology.nodes[node]
                .port(asked[1])
                .filter(|_| asked[1] > 0)
        } else {
            self.local_port(target, asked[1])
        };
        let port = port.ok_or(Status::BAD_FIELD);
        match register {
            id::PCAM => self.features(target.port).encode(data),
            id::PLIB if is_switch => {
                let port = self.topology.ports[port?].number.into();
                PortMap { port }.encode(data);
            }
            id::PMLP => self.lane_map(port?).encode(data),
            id::PPCNT => self.read_counter_group(port?, asked, data)?,
            id::PPHCR if self.tells_symbol_errors(target.port) => self.bins(port?).encode(data),
            id::PDDR => self.read_page(port?, asked, data)?,
            id::MTMP if asked[2..4] != [0, 0] => {}
            id::MTMP => self.temperature(node).encode(data),
            id::MFCR | id::MFSM | id::FORE | id::MSGI
                if is_switch && !self.hardware.is_recorded =>
            {
                self.read_chassis(node, register, asked[0] & 0x0f, data)?;
            }
            id::PLIB | id::PPHCR | id::MFCR | id::MFSM | id::FORE | id::MSGI => {
                return Err(NO_SUCH_REGISTER);
            }
            PTYS => Field::at(40, 0, 16).put(data, self.topology.ports[port?].rate.lanes.into()),
            // The module is plugged in and enabled.
            PMAOS => data[3] = 1,
            // The generation of the chip's transmitters.
            SLTP => {
                data[0] = if self.tells_symbol_errors(target.port) {
                    3
                } else {
                    0
                }
            }
            MGIR => self.general_info(node).encode(data),
            _ => {}
        }
        Ok(())
    }

    /// A switch chip numbers its ports unlike InfiniBand does, and leaves gaps. An adapter's port is 1.
    fn local_port(&self, target: Target, local: u8) -> Option<PortId> {
        let node = &self.topology.nodes[target.node];
        if !node.is_switch() {
            return (local == 1).then_some(target.port);
        }
        let last = vendor::last_local_port(node.device_id).unwrap_or(0);
        let from_the_end = last.checked_sub(local).filter(|_| local > 0);
        let number = if node.port_count > last {
            local
        } else if node.port_count > last / 2 {
            from_the_end? + 1
        } else {
            from_the_end.filter(|place| place % 2 == 0)? / 2 + 1
        };
        node.port(number).filter(|_| number > 0)
    }

    fn features(&self, port: PortId) -> Features {
        let is_recent = self.tells_symbol_errors(port);
        let microwatts = self
            .traits_of_port(port)
            .and_then(|traits| traits.has_microwatts);
        Features {
            statistics: !self.hardware.is_recorded,
            diagnostics: true,
            symbol_errors: is_recent,
            effective_errors: is_recent,
            microwatts: microwatts.unwrap_or(is_recent),
        }
    }

    /// A cage of Quantum-2 has two ports.
    fn lane_map(&self, id: PortId) -> LaneMap {
        let port = &self.topology.ports[id];
        let ports_in_cage = if self.topology.node_of(id).device_id == QUANTUM_2 {
            2
        } else {
            1
        };
        let first = (port.number - 1) % ports_in_cage * 4;
        let lanes = [0, 1, 2, 3].map(|lane| first + lane);
        LaneMap {
            width: port.rate.lanes.min(4),
            module: (port.number - 1) / ports_in_cage,
            transmit: lanes,
            receive: lanes,
        }
    }

    fn read_counter_group(
        &mut self,
        port: PortId,
        asked: [u8; 8],
        data: &mut [u8],
    ) -> Result<(), Status> {
        match asked[3] & 0x3f {
            0x16 => {
                let statistics = self.statistics(port);
                statistics.encode(data);
                let errors = [
                    statistics.corrected,
                    statistics.effective_errors,
                    statistics.symbol_errors,
                ];
                for (at, errors) in [106, 110, 114].into_iter().zip(errors) {
                    data[at..at + 2].copy_from_slice(&average_ber(errors, statistics.bits));
                }
            }
            0x22 => self.retransmissions(port).encode(data),
            0x23 if self.tells_symbol_errors(port) => self.histogram(port).encode(data),
            0x23 => return Err(Status::BAD_FIELD),
            _ => {}
        }
        // Real devices clear on a Get too.
        if asked[4] & 0x80 != 0
            || self
                .traits_of_port(port)
                .is_some_and(|traits| traits.clears_on_read)
        {
            self.clear_signal(port, Cleared::Registers);
        }
        Ok(())
    }

    fn bins(&self, port: PortId) -> HistogramBins {
        let mode = self
            .fec_mode(port)
            .filter(|_| self.ports[port].state.is_linked());
        let count = mode
            .and_then(|mode| mode.correctable_symbols())
            .map_or(0, |most| most + 1);
        let errors: [u8; Histogram::BINS] =
            std::array::from_fn(|bin| if (bin as u8) < count { bin as u8 } else { 0 });
        HistogramBins {
            mode,
            count,
            fewest: errors,
            most: errors,
        }
    }

    fn read_page(&self, port: PortId, asked: [u8; 8], data: &mut [u8]) -> Result<(), Status> {
        match asked[7] {
            0 => {
                self.operation(port).ok_or(Status::BAD_FIELD)?.encode(data);
                self.describe_link(port, data);
            }
            3 if self.hardware.is_recorded => return Err(Status::BAD_FIELD),
            3 => {
                // Old firmware ignores the wish.
                let in_microwatts = asked[4] & 0x20 != 0 && self.features(port).microwatts;
                self.module(port).encode(data, in_microwatts);
            }
            6 => {
                let signal = self.ports[port].signal.as_ref();
                signal
                    .map_or(LinkDown::default(), |signal| signal.last_down)
                    .encode(data);
            }
            _ => {}
        }
        Ok(())
    }

    /// The rest of PDDR's page 0: the protocol, the state, the width and the speed.
    fn describe_link(&self, port: PortId, data: &mut [u8]) {
        data[9] = 0x10;
        if !self.ports[port].state.is_linked() {
            return;
        }
        data[12] = 3;
        data[15] = 7;
        data[14] = 7;
        let rate = self.topology.ports[port].rate;
        let speed = rate.speed.min(Speed::Xdr) as u32;
        for at in [16, 20, 24, 28] {
            Field::at(at, 0, 32).put(data, u64::from(width_code(rate.lanes)) << 17 | 1 << speed);
        }
    }

    fn module(&self, port: PortId) -> Module {
        if self.topology.ports[port].peer.is_none() {
            return Module {
                kind: CableKind::Unplugged,
                ..Module::default()
            };
        }
        let signal = self.ports[port].signal.as_ref();
        let first_end = self.ends(port).min().unwrap_or(port);
        let replacements = signal.map_or(0, |signal| signal.replacements);
        let cable = Module {
            kind: CableKind::Copper,
            length_m: Some(2.0),
            vendor: Some("Mellanox".to_owned()),
            part: Some("MCP1650-H002E26".to_owned()),
            revision: Some("A4".to_owned()),
            serial: Some(format!("MT{}VS{:07}", 2330 + replacements, first_end.0)),
            ..Module::default()
        };
        if self.cable(port) == Cable::Copper {
            return cable;
        }

        let optics = signal.map_or(Optics::default(), |signal| signal.optics);
        let varied = |index: u64| fraction(self.seed ^ u64::from(port.0) << 8, index);
        let lanes = self.lane_map(port);
        // The lanes of the cage's other port, and those that the link does not use, are dark.
        let mut receive_power = [-40.0; 8];
        let mut transmit_power = [-40.0; 8];
        for (lane, &place) in (0..lanes.width).zip(&lanes.receive) {
            transmit_power[usize::from(place)] = 1.0 + varied(lane.into());
            let planted = optics
                .rx_power_dbm
                .filter(|_| optics.lane.is_none_or(|bad| bad == lane));
            if self.ports[port].state.is_linked() {
                receive_power[usize::from(place)] = planted.unwrap_or(-varied(4 + u64::from(lane)));
            }
        }
        Module {
            kind: CableKind::Active,
            length_m: Some(20.0),
            part: Some("MFS1S00-H020V".to_owned()),
            temperature_c: optics
                .temperature_c
                .or(Some((45.0 + 10.0 * varied(8)).floor())),
            temperature_limits: Some(MODULE_LIMITS_C),
            receive_power: Some(receive_power),
            receive_limits: Some(POWER_LIMITS_DBM),
            transmit_power: Some(transmit_power),
            transmit_limits: Some(POWER_LIMITS_DBM),
            ..cable
        }
    }

    fn temperature(&self, node: NodeId) -> Temperature {
        let usual = (50.0 + 15.0 * fraction(self.seed, node.0.into())).floor();
        let celsius = (self.devices[node].condition.temperature_c)
            .or_else(|| self.traits(node)?.temperature_c)
            .or((!self.hardware.is_recorded).then_some(usual));
        celsius.map_or(Temperature::default(), |celsius| {
            Temperature::of(celsius, CHIP_LIMIT_C)
        })
    }

    fn read_chassis(
        &self,
        node: NodeId,
        register: u16,
        fan: u8,
        data: &mut [u8],
    ) -> Result<(), Status> {
        let stopped = self.devices[node].condition.stopped_fans;
        match register {
            id::MFCR => Fans { present: FANS }.encode(data),
            id::MFSM if FANS >> fan & 1 == 0 => return Err(Status::BAD_FIELD),
            id::MFSM if stopped >> fan & 1 == 1 => {}
            id::MFSM => FanSpeed {
                rpm: 6000 + 100 * u16::from(fan),
            }
            .encode(data),
            id::FORE => FanAlarms {
                too_slow: stopped,
                too_fast: 0,
            }
            .encode(data),
            _ => {
                let is_quantum_2 = self.topology.nodes[node].device_id == QUANTUM_2;
                let part = if is_quantum_2 {
                    "MQM9790-NS2F"
                } else {
                    "MQM8790-HS2F"
                };
                let chassis = Chassis {
                    serial: Some(format!("MT2330X{:05}", node.0)),
                    part: Some(part.to_owned()),
                };
                chassis.encode(data);
            }
        }
        Ok(())
    }
}

/// The device's own figure, which averages since the last clear: a magnitude and one digit.
fn average_ber(errors: u64, bits: u64) -> [u8; 2] {
    if errors == 0 || bits == 0 {
        return [255, 15];
    }
    let ber = errors as f64 / bits as f64;
    let magnitude = (-ber.log10()).ceil();
    [magnitude as u8, (ber * 10f64.powf(magnitude)) as u8]
}
