//! The whole subnet as the SA knows it, for sites that block SMPs.

use std::collections::HashSet;

use mad_codec::sa::{
    LinkRecord, NodeRecord, PortInfoRecord, Query, Record, SmInfoRecord, SwitchInfoRecord,
    attribute, component,
};
use mad_codec::smp::capability;
use mad_codec::{Lid, NodeType};

use super::{Client, TABLE_TIMEOUT};
use crate::query::{self, Error};
use crate::transport::Transport;

/// Each table is in order of LID and port. They are read one after another, so while the subnet changes
/// one may name a LID that another lacks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Survey {
    pub nodes: Vec<NodeRecord>,
    pub ports: Vec<PortInfoRecord>,
    pub links: Vec<LinkRecord>,
    pub switches: Vec<SwitchInfoRecord>,
    pub sms: Vec<SmInfoRecord>,
}

/// Reads the subnet with five queries, or node by node where tables come cut short. Other replies that
/// arrive on `transport` meanwhile may be dropped.
pub fn survey(transport: &mut dyn Transport, sa_key: u64) -> Result<Survey, Error> {
    let mut client = query::Client::new(transport, query::limits(None), 0);
    let mut sa = client.sa(TABLE_TIMEOUT, sa_key)?;
    let mut survey = match sa.whole_tables()? {
        Some(survey) => survey,
        None => sa.walk()?,
    };
    survey.nodes.sort_by_key(|node| node.lid);
    survey.ports.sort_by_key(|port| (port.lid, port.port));
    survey
        .links
        .sort_by_key(|link| (link.from_lid, link.from_port));
    survey.switches.sort_by_key(|switch| switch.lid);
    survey.sms.sort_by_key(|sm| sm.lid);
    Ok(survey)
}

/// The records of the nodes that have these LIDs, with a query for each.
pub fn nodes_at(
    transport: &mut dyn Transport,
    sa_key: u64,
    lids: &[Lid],
) -> Result<Vec<NodeRecord>, Error> {
    let mut client = query::Client::new(transport, query::limits(None), 0);
    client
        .sa(TABLE_TIMEOUT, sa_key)?
        .at_lids(lids.iter().copied())
}

/// A query for each port that a node's record stands for.
fn each_port(attribute: u16, node: &NodeRecord) -> impl Iterator<Item = Query> + use<> {
    let ports = match node.info.node_type {
        NodeType::Switch => 0..=node.info.ports,
        _ => node.info.local_port..=node.info.local_port,
    };
    let query = Query::at_lid(attribute, node.lid);
    ports.map(move |port| query.with(component::PORT, port))
}

impl Client<'_> {
    /// Reads a table into `records`, and says whether it is whole.
    fn whole<R: Record>(&mut self, records: &mut Vec<R>) -> Result<bool, Error> {
        let table = self.table(Query::all(R::ATTRIBUTE))?;
        *records = self.decode(&table)?;
        Ok(!table.may_be_cut_short())
    }

    fn whole_tables(&mut self) -> Result<Option<Survey>, Error> {
        let mut survey = Survey::default();
        let whole = self.whole(&mut survey.nodes)?
            && self.whole(&mut survey.ports)?
            && self.whole(&mut survey.links)?
            && self.whole(&mut survey.switches)?
            && self.whole(&mut survey.sms)?;
        Ok(whole.then_some(survey))
    }

    fn at_lids<R: Record>(&mut self, lids: impl IntoIterator<Item = Lid>) -> Result<Vec<R>, Error> {
        self.records(lids.into_iter().map(|lid| Query::at_lid(R::ATTRIBUTE, lid)))
    }

    /// Follows the links outwards from the SM, with queries whose answers each fit one MAD.
    fn walk(&mut self) -> Result<Survey, Error> {
        let mut survey = Survey::default();
        let mut frontier = vec![self.standing.sm_lid];
        let mut seen: HashSet<Lid> = frontier.iter().copied().collect();
        while !frontier.is_empty() {
            let nodes: Vec<NodeRecord> = self.at_lids(frontier)?;
            let links = self.links_from(&nodes)?;
            frontier = links
                .iter()
                .filter_map(|link| link.to_lid.unicast())
                .filter(|&lid| seen.insert(lid))
                .collect();
            survey.nodes.extend(nodes);
            survey.links.extend(links);
        }
        survey.ports = self.records(
            survey
                .nodes
                .iter()
                .flat_map(|node| each_port(attribute::PORT_INFO, node)),
        )?;
        let switches = survey
            .nodes
            .iter()
            .filter(|node| node.info.node_type == NodeType::Switch);
        survey.switches = self.at_lids(switches.map(|node| node.lid))?;
        let mut sms: Vec<Lid> = survey
            .ports
            .iter()
            .filter(|port| port.info.capabilities & capability::IS_SM != 0)
            .map(|port| port.lid)
            .collect();
        sms.dedup();
        survey.sms = self.at_lids(sms)?;
        Ok(survey)
    }

    fn links_from(&mut self, nodes: &[NodeRecord]) -> Result<Vec<LinkRecord>, Error> {
        let tables = self.tables(
            nodes
                .iter()
                .map(|node| Query::at_lid(attribute::LINK, node.lid)),
        )?;
        let mut links = Vec::new();
        for (node, table) in nodes.iter().zip(tables) {
            links.extend(if table.may_be_cut_short() {
                self.records::<LinkRecord>(each_port(attribute::LINK, node))?
            } else {
                self.decode(&table)?
            });
        }
        Ok(links)
    }
}
