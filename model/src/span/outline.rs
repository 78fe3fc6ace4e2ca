//! The ports of a span, each as it last was with a link.

use std::collections::HashMap;
use std::sync::Arc;

use mad_codec::Guid;

use crate::{Group, Groups, Image, Port, PortKey, Scoring, SweepInfo, Topology, VirtualFabric};

/// An image without its samples.
#[derive(Clone, Debug)]
pub struct Outline {
    pub info: SweepInfo,
    pub topology: Arc<Topology>,
    pub groups: Arc<Groups>,
    pub scoring: Scoring,
}

/// A port, and the outline that it is taken from.
#[derive(Clone, Copy)]
struct Origin<'a> {
    outline: &'a Outline,
    row: usize,
    is_earlier: bool,
}

impl Origin<'_> {
    fn key(self) -> PortKey {
        self.outline.topology.keys()[self.row]
    }

    fn peer(self) -> Option<PortKey> {
        let topology = &self.outline.topology;
        Some(topology.keys()[topology.peer(self.row)?])
    }
}

impl Outline {
    pub fn of(image: &Image) -> Outline {
        Outline {
            info: image.info.clone(),
            topology: Arc::clone(&image.topology),
            groups: Arc::clone(&image.groups),
            scoring: image.scoring,
        }
    }

    /// The outline of a span that ends with this one. Each of `earlier` is a row of an earlier outline, which
    /// is added, or takes the place of the same port.
    pub fn of_span(&self, earlier: &[(&Outline, usize)]) -> Outline {
        if earlier.is_empty() {
            return Outline {
                topology: Arc::new(Topology::clone(&self.topology).into_span()),
                ..self.clone()
            };
        }
        let mut origins = Vec::from_iter((0..self.topology.len()).map(|row| Origin {
            outline: self,
            row,
            is_earlier: false,
        }));
        let keys = self.topology.keys().iter().copied();
        let mut positions: HashMap<PortKey, usize> = keys.zip(0..).collect();
        for &(outline, row) in earlier {
            let origin = Origin {
                outline,
                row,
                is_earlier: true,
            };
            match positions.get(&origin.key()) {
                Some(&position) => origins[position] = origin,
                None => {
                    positions.insert(origin.key(), origins.len());
                    origins.push(origin);
                }
            }
        }
        let (topology, order) = self.topology_of(&origins, &positions);
        let origins = Vec::from_iter(order.iter().map(|&position| origins[position as usize]));
        Outline {
            groups: Arc::new(self.groups_of(&topology, &origins)),
            topology: Arc::new(topology.into_span()),
            ..self.clone()
        }
    }

    fn topology_of(
        &self,
        origins: &[Origin<'_>],
        positions: &HashMap<PortKey, usize>,
    ) -> (Topology, Vec<u32>) {
        let mut nodes = self.topology.nodes().to_vec();
        let guids = nodes.iter().map(|node| node.guid);
        let mut node_positions: HashMap<Guid, u32> = guids.zip(0..).collect();
        let mut ports = Vec::with_capacity(origins.len());
        for origin in origins {
            let topology = &origin.outline.topology;
            let node = *node_positions.entry(origin.key().guid).or_insert_with(|| {
                nodes.push(topology.node_of(origin.row).clone());
                nodes.len() as u32 - 1
            });
            // An earlier port's neighbour may since have found another.
            let is_its_peer =
                |&peer: &usize| !origin.is_earlier || origins[peer].peer() == Some(origin.key());
            let peer = origin.peer().and_then(|key| positions.get(&key).copied());
            ports.push(Port {
                node,
                peer: peer.filter(is_its_peer).map(|peer| peer as u32),
                ..topology.ports()[origin.row]
            });
        }
        Topology::new(nodes, ports)
    }

    /// This outline's groups, over the rows of `topology`. `origins` has an entry for each of those.
    fn groups_of(&self, topology: &Topology, origins: &[Origin<'_>]) -> Groups {
        let mut new_rows = vec![None; self.topology.len()];
        let mut earlier = Vec::new();
        for (row, origin) in origins.iter().enumerate() {
            if origin.is_earlier {
                earlier.push((row, origin));
            } else {
                new_rows[origin.row] = Some(row);
            }
        }
        let renumbered = |group: &Group, had: &dyn Fn(&Origin<'_>) -> bool| {
            let kept = group.members.iter().filter_map(|row| new_rows[row]);
            let added = earlier.iter().filter(|(_, origin)| had(origin));
            Group {
                name: group.name.clone(),
                members: kept.chain(added.map(|(row, _)| *row)).collect(),
            }
        };
        let group = |group: &Group| {
            renumbered(group, &|origin| {
                let mut list = origin.outline.groups.list().iter();
                list.any(|old| old.members.contains(origin.row) && old.name == group.name)
            })
        };
        let vf = |vf: &VirtualFabric| {
            // `None` if the port was no member.
            let mask = |origin: &Origin<'_>| {
                let mut list = origin.outline.groups.vfs().iter();
                let old = list.find(|old| old.group.name == vf.group.name)?;
                let mask = old.vl_masks.as_ref().map_or(0, |masks| masks[origin.row]);
                old.group.members.contains(origin.row).then_some(mask)
            };
            let masks = || origins.iter().map(|of| mask(of).unwrap_or(0)).collect();
            VirtualFabric {
                group: renumbered(&vf.group, &|origin| mask(origin).is_some()),
                pkey: vf.pkey,
                vl_masks: vf.vl_masks.is_some().then(masks),
            }
        };
        let own = self.groups.list().iter().skip(Groups::STANDARD.len());
        let vfs = self.groups.vfs().iter().map(vf);
        Groups::standard(topology).with(own.map(group).collect(), vfs.collect())
    }
}
