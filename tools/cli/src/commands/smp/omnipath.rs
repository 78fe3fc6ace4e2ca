//! `madsweep smp` on Omni-Path. smpquery cannot read this fabric, so there is no text to match, only rows.

use agent::query::Peer;
use anyhow::{Result, bail, ensure};
use arrow::array::RecordBatch;
use mad_codec::link::mtu_bytes;
use mad_codec::opa::smp::attribute::*;
use mad_codec::opa::smp::{Map, PortInfo, SPEEDS, SwitchInfo, lanes, modifier, vl_mtu};
use mad_codec::smp::attribute;
use mad_codec::{Guid, opa};
use model::table::Table;

use super::tables::{BLOCK_ENTRIES, pkey_rows};
use super::{Node, Operation, block};
use crate::render::{self, Format};

/// The names of the bits that are set in a speed or width field.
fn choices(code: u16, names: impl IntoIterator<Item = &'static str>) -> String {
    let set = (0..).zip(names).filter(|(bit, _)| code >> bit & 1 == 1);
    Vec::from_iter(set.map(|(_, name)| name)).join(" or ")
}

impl Node<'_, '_> {
    pub(super) fn answer_on_omni_path(
        &mut self,
        operation: Operation,
        port: u8,
        show_keys: bool,
    ) -> Result<()> {
        let peer = Peer::Sma(self.route);
        let port = if self.is_switch() || port != 0 {
            port
        } else {
            self.info.local_port
        };
        let rows = match operation {
            Operation::NodeInfo => self.node_rows(),
            Operation::NodeDesc => {
                let data = self.read(attribute::NODE_DESCRIPTION, 0, block)?;
                self.description_rows(&data)
            }
            Operation::SwitchInfo => self.switch_rows()?,
            Operation::PortInfo => self.port_rows(port, show_keys)?,
            Operation::Pkeys => self.pkey_rows(port)?,
            Operation::Sl2sc => self.map_rows(SL_TO_SC, 0, ["sl", "sc"])?,
            Operation::Sc2sl => self.map_rows(SC_TO_SL, 0, ["sc", "sl"])?,
            Operation::Sc2vlr => {
                self.map_rows(SC_TO_VL_RECEIVE, modifier::port(port), ["sc", "vl"])?
            }
            Operation::Sc2vlt => {
                self.map_rows(SC_TO_VL_TRANSMIT, modifier::port(port), ["sc", "vl"])?
            }
            Operation::Sc2vlnt => {
                self.map_rows(SC_TO_VL_NEIGHBOUR, modifier::port(port), ["sc", "vl"])?
            }
            Operation::Sc2sc => {
                ensure!(
                    self.is_switch(),
                    "{peer} is not a switch, so it maps no SC to another"
                );
                ensure!(
                    port != 0,
                    "port 0 has no SC to SC map; name the port that packets come in by"
                );
                self.sc_to_sc_rows(port)?
            }
            Operation::PortInfoExtended => {
                bail!("only InfiniBand has PortInfoExtended; use portinfo")
            }
            Operation::Sl2vl => {
                bail!("Omni-Path maps an SL to a VL in steps; use sl2sc, sc2sc and sc2vlt")
            }
            Operation::VlArb => {
                bail!("madsweep cannot read Omni-Path's VL arbitration; use opasmaquery")
            }
        };
        render::print(&rows, self.format.unwrap_or(Format::Table))
    }

    fn node_rows(&self) -> RecordBatch {
        Table::new(&[self.info])
            .column("base_version", |info| info.base_version)
            .column("class_version", |info| info.class_version)
            .column("node_type", |info| info.node_type.name())
            .column("ports", |info| info.ports)
            .column("system_guid", |info| info.system_guid)
            .column("guid", |info| info.guid)
            .column("port_guid", |info| info.port_guid)
            .column("partition_capacity", |info| info.partition_capacity)
            .column("device_id", |info| info.device_id)
            .column("revision", |info| info.revision)
            .column("local_port", |info| info.local_port)
            .column("vendor_id", |info| info.vendor_id)
            .finish()
    }

    fn switch_rows(&mut self) -> Result<RecordBatch> {
        Ok(
            Table::new(&[self.read(attribute::SWITCH_INFO, 0, SwitchInfo::decode)?])
                .column("linear_capacity", |info| info.linear_capacity)
                .column("linear_top", |info| info.linear_top)
                .column("partition_enforcement_capacity", |info| {
                    info.partition_enforcement_capacity
                })
                .column("routing_supported", |info| info.routing_supported)
                .column("routing_enabled", |info| info.routing_enabled)
                .column("enhanced_port0", |info| info.enhanced_port0)
                .finish(),
        )
    }

    fn port_rows(&mut self, port: u8, show_keys: bool) -> Result<RecordBatch> {
        let decode = |data: &[u8]| Some((PortInfo::decode(data)?, data.to_vec()));
        let (info, data) = self.read(attribute::PORT_INFO, modifier::port(port), decode)?;
        let speeds = |code| choices(code, SPEEDS.map(|speed| speed.name()));
        let widths = |code| choices(code, ["1x", "2x", "3x", "4x"]);
        let rows = [info];
        let mut table = Table::new(&rows);
        table
            .column("port", |_| port)
            .column("lid", |info| opa::unicast(info.lid))
            .column("lmc", |info| info.lmc)
            .column("state", |info| info.state.name())
            .column("physical_state", |info| info.physical_state)
            .column("speed", |info| info.rate().map(|rate| rate.speed.name()))
            .column("speed_enabled", |info| speeds(info.speed_enabled))
            .column("speed_supported", |info| speeds(info.speed_supported))
            .column("lanes", |info| lanes(info.width_active))
            .column("transmit_lanes", |info| lanes(info.downgrade_transmit))
            .column("receive_lanes", |info| lanes(info.downgrade_receive))
            .column("width_enabled", |info| widths(info.width_enabled))
            .column("width_supported", |info| widths(info.width_supported))
            .column("downgrade_enabled", |info| widths(info.downgrade_enabled))
            .column("downgrade_supported", |info| {
                widths(info.downgrade_supported)
            })
            .column("peer_guid", |info| {
                Some(info.neighbor_guid).filter(|&guid| guid != Guid(0))
            })
            .column("peer_port", |info| {
                (info.neighbor_guid != Guid(0)).then_some(info.neighbor_port)
            })
            .column("link_down_reason", |info| info.link_down_reason)
            .column("peer_link_down_reason", |info| {
                info.neighbor_link_down_reason
            })
            .column("management_allowed", |info| info.management_allowed)
            .column("sm_lid", |info| opa::unicast(info.sm_lid))
            .column("sm_sl", |info| info.sm_sl)
            .column("subnet_prefix", |info| Guid(info.subnet_prefix))
            .column("m_key", |info| show_keys.then_some(Guid(info.m_key)))
            .column("m_key_protection", |info| info.m_key_protection)
            .column("capabilities", |info| info.capabilities)
            .column("capabilities3", |info| info.capabilities3)
            .column("vl_capacity", |info| info.vl_capacity)
            .column("operational_vls", |info| info.operational_vls)
            .column("mtu_capacity", |info| mtu_bytes(info.mtu_capacity));
        for vl in opa::vls(opa::ALL_VLS) {
            table.column(format!("vl{vl}_mtu"), |_| {
                mtu_bytes(vl_mtu(vl).get(&data) as u8)
            });
        }
        Ok(table.finish())
    }

    fn pkey_rows(&mut self, port: u8) -> Result<RecordBatch> {
        let capacity = usize::from(if self.is_switch() && port != 0 {
            self.read(attribute::SWITCH_INFO, 0, SwitchInfo::decode)?
                .partition_enforcement_capacity
        } else {
            self.info.partition_capacity
        });
        let modifiers =
            (0..capacity.div_ceil(BLOCK_ENTRIES) as u16).map(|block| modifier::pkeys(port, block));
        Ok(pkey_rows(
            &self.blocks(attribute::PKEY_TABLE, modifiers)?,
            capacity,
        ))
    }

    fn map(&mut self, attribute: u16, modifier: u32) -> Result<Map> {
        self.read(attribute, modifier, |data| Map::decode_all(data).next())
    }

    fn map_rows(
        &mut self,
        attribute: u16,
        modifier: u32,
        [from, to]: [&str; 2],
    ) -> Result<RecordBatch> {
        let map = self.map(attribute, modifier)?;
        let rows = Vec::from_iter(map.0.into_iter().enumerate());
        Ok(Table::new(&rows)
            .column(from, |(index, _)| *index)
            .column(to, |(_, value)| *value)
            .finish())
    }

    fn sc_to_sc_rows(&mut self, ingress: u8) -> Result<RecordBatch> {
        let mut rows = Vec::new();
        for egress in 1..=self.info.ports {
            rows.push((
                egress,
                self.map(SC_TO_SC, modifier::sc_to_sc(ingress, egress, 1))?,
            ));
        }
        let mut table = Table::new(&rows);
        table
            .column("in_port", |_| ingress)
            .column("out_port", |(egress, _)| *egress);
        for sc in 0..Map::BYTES {
            table.column(format!("sc{sc}"), |(_, map)| map.0[sc]);
        }
        Ok(table.finish())
    }
}
