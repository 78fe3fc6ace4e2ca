//! `madsweep pma` on InfiniBand, where a port's counters are spread over several attributes.

use agent::engine::Failure;
use agent::query::{self, Client, Destination};
use anyhow::{Result, anyhow, ensure};
use mad_codec::header::method;
use mad_codec::pma::{self, ALL_PORTS, Block, ClassPortInfo, Data, attribute, capability};
use mad_codec::smp::{self, Route, SwitchInfo};
use mad_codec::{MAD_BYTES, Mad, NodeType};
use model::table::Table;

use super::Args;
use super::sets::Set;
use crate::render;

pub(super) fn run(
    client: &mut Client<'_>,
    args: &Args,
    to: Destination,
    ports: Vec<u8>,
    mask: Option<u32>,
) -> Result<()> {
    ensure!(
        !args.vl_counters,
        "--vl-counters needs Omni-Path; for InfiniBand's lanes see `madsweep pma --help`"
    );
    let reply = client.pma(to, &[request(method::GET, attribute::CLASS_PORT_INFO, 0)])?;
    let info = ClassPortInfo::decode(&reply[0]).unwrap_or_default();
    let set = match args.optional.0 {
        Some(optional) => Set::optional(optional, info),
        None => Set::of_block(
            if args.extended {
                Block::Extended
            } else {
                Block::Basic
            },
            info,
        ),
    };
    let mut device = Device { client, to, set };
    let adds_up_itself = info.capabilities & capability::ALL_PORT_SELECT != 0;
    let add_up = args.all_ports && !args.loop_ports && (ports.len() > 1 || ports == [ALL_PORTS]);
    let ports = match ports[..] {
        [ALL_PORTS] if args.loop_ports || args.all_ports && !adds_up_itself => device.ports()?,
        _ => ports,
    };
    ensure!(
        adds_up_itself || !ports.contains(&ALL_PORTS),
        "the PMA at LID {} cannot add up its ports, which port {ALL_PORTS} asks for; use -a",
        to.lid
    );
    if !args.reset_only {
        device.show(args, ports.clone(), add_up)?;
    }
    if args.reset_only || args.reset_after_read {
        super::check_shown()?;
        device.ask(method::SET, &ports, |set, data| set.select(data, mask))?;
    }
    Ok(())
}

pub(super) fn request(method: u8, attribute: u16, port: u8) -> Mad {
    let mut mad = [0; MAD_BYTES];
    pma::encode_request(&mut mad, method, attribute, port);
    mad
}

struct Device<'c, 't> {
    client: &'c mut Client<'t>,
    to: Destination,
    set: Set,
}

impl Device<'_, '_> {
    /// Every port that has counters.
    fn ports(&mut self) -> Result<Vec<u8>> {
        let route = Route::Lid(self.to.lid);
        let node = self.client.node_info(route)?;
        let has_port0 = node.node_type == NodeType::Switch
            && self
                .client
                .smp(route, smp::attribute::SWITCH_INFO, 0, SwitchInfo::decode)?
                .enhanced_port0;
        Ok((u8::from(!has_port0)..=node.ports).collect())
    }

    /// Asks port by port, so that a failure can name its port and no reset follows it.
    fn ask(
        &mut self,
        method: u8,
        ports: &[u8],
        fill: impl Fn(&Set, &mut [u8]),
    ) -> Result<Vec<Data>> {
        let ask = |&port: &u8| {
            let mut mad = request(method, self.set.attribute, port);
            fill(&self.set, &mut mad[pma::DATA_OFFSET..]);
            let verb = if method == method::SET {
                "reset"
            } else {
                "read"
            };
            let name = self.set.name;
            let error = match self.client.pma(self.to, &[mad]) {
                Ok(replies) => return Ok(replies[0]),
                Err(query::Error::Failed {
                    peer,
                    failure: Failure::Silence,
                }) => {
                    let lacks = if self.set.is_optional() {
                        "that port or these counters"
                    } else {
                        "that port"
                    };
                    format!(
                        "{peer} answers, but not this request before the timeout; it may lack {lacks}"
                    )
                }
                Err(error) => error.to_string(),
            };
            Err(anyhow!(
                "cannot {verb} the {name} counters of port {port}: {error}"
            ))
        };
        ports.iter().map(ask).collect()
    }

    fn show(&mut self, args: &Args, mut ports: Vec<u8>, add_up: bool) -> Result<()> {
        let mut readings = self.ask(method::GET, &ports, |_, _| {})?;
        for data in &mut readings {
            self.set.zero_unadvertised(data);
        }
        if add_up {
            readings = vec![self.set.sum(&readings)];
            ports = vec![ALL_PORTS];
        }
        let Some(format) = args.common.format else {
            let address = format!("Lid {}", self.to.lid);
            let texts = ports
                .iter()
                .zip(&readings)
                .map(|(&port, data)| self.set.text(&address, port, data));
            return render::out(String::from_iter(texts));
        };
        let mut table = Table::new(&readings);
        table
            .column("lid", |_| self.to.lid)
            .column("port", |data| pma::PORT_SELECT.get(data) as u8);
        self.set.columns(&mut table);
        render::print(&table.finish(), format)
    }
}
