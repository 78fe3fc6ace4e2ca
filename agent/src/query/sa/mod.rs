//! Asking the subnet administrator.

mod survey;

use mad_codec::sa::{NodeRecord, PathRecord, Query, Record, Table, attribute, component};
use mad_codec::{Guid, Lid};

pub use survey::{Survey, nodes_at, survey};

use super::{BatchSender, Destination, Error, Peer};
use crate::engine::{Failure, Limits};
use crate::transport::{Standing, Transport};
use crate::{Nanos, SECOND};

/// The kernel counts a request as answered only once the last segment of its table is in.
pub const TABLE_TIMEOUT: Nanos = 20 * SECOND;

pub struct Client<'t> {
    /// The transport of SMPs and PMA requests, which carries the SA's too unless there is `own`.
    shared: &'t mut dyn Transport,
    /// A transport for the SA alone. On umad, RMPP needs a descriptor of its own.
    own: Option<Box<dyn Transport>>,
    sender: BatchSender,
    standing: Standing,
    sm_key: u64,
}

impl<'t> Client<'t> {
    pub(super) fn new(
        shared: &'t mut dyn Transport,
        own: Option<Box<dyn Transport>>,
        standing: Standing,
        timeout: Nanos,
        sm_key: u64,
    ) -> Result<Client<'t>, Error> {
        standing.sm_lid.unicast().ok_or(Error::NoSm)?;
        // Each attempt makes the SM build the whole table again.
        let limits = Limits {
            attempts: 2,
            ..super::limits(Some(timeout))
        };
        let sender = BatchSender::new(own.as_deref().unwrap_or(shared), limits);
        Ok(Client {
            shared,
            own,
            sender,
            standing,
            sm_key,
        })
    }

    fn peer(&self) -> Peer {
        Peer::Sa(Destination {
            lid: self.standing.sm_lid,
            sl: self.standing.sm_sl,
        })
    }

    fn tables(&mut self, queries: impl IntoIterator<Item = Query>) -> Result<Vec<Table>, Error> {
        let requests = Vec::from_iter(queries.into_iter().map(|query| query.mad(self.sm_key)));
        let peer = self.peer();
        let replies = match &mut self.own {
            Some(own) => self.sender.send(own.as_mut(), peer, &requests),
            None => self.sender.send(self.shared, peer, &requests),
        };
        Ok(replies?.into_iter().map(Table).collect())
    }

    pub fn table(&mut self, query: Query) -> Result<Table, Error> {
        Ok(self.tables([query])?.remove(0))
    }

    pub fn decode<R: Record>(&self, table: &Table) -> Result<Vec<R>, Error> {
        table.decode().ok_or(Error::Malformed(self.peer()))
    }

    /// The records of queries that are too narrow to be cut short.
    fn records<R: Record>(
        &mut self,
        queries: impl IntoIterator<Item = Query>,
    ) -> Result<Vec<R>, Error> {
        let mut records = Vec::new();
        for table in self.tables(queries)? {
            records.extend(self.decode(&table)?);
        }
        Ok(records)
    }

    pub(super) fn port_guid(&mut self, lid: Lid) -> Result<Guid, Error> {
        let nodes: Vec<NodeRecord> = self.records([Query::at_lid(attribute::NODE, lid)])?;
        nodes
            .first()
            .map(|node| node.info.port_guid)
            .ok_or(Error::NoSuchLid(lid))
    }

    /// Finds a port by its GUID. A node's GUID is accepted too, since madsweep's tables show those.
    pub fn locate(&mut self, guid: Guid) -> Result<Destination, Error> {
        let gid = u128::from(self.standing.subnet_prefix) << 64 | u128::from(guid.0);
        let path = Query::all(attribute::PATH).path_to_gid(gid);
        let path = path
            .with(component::PATH_FROM_LID, self.standing.lid.0)
            .with(component::PATH_COUNT, 1u8);
        let paths: Vec<PathRecord> = match self.records([path]) {
            Err(Error::Failed {
                failure: Failure::Refused(_),
                ..
            }) => Vec::new(),
            paths => paths?,
        };
        if let Some(path) = paths.first() {
            return Ok(Destination {
                lid: path.to_lid,
                sl: path.sl,
            });
        }
        let table = self.table(Query::all(attribute::NODE).with(component::NODE_GUID, guid.0))?;
        match &self.decode::<NodeRecord>(&table)?[..] {
            [] => Err(Error::NoSuchGuid(guid)),
            [node] if !table.may_be_cut_short() => Ok(Destination {
                lid: node.lid,
                sl: 0,
            }),
            _ => Err(Error::SeveralPorts(guid)),
        }
    }
}
