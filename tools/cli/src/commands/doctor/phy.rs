//! Tries the readings of link quality on one device of each model, and checks that they clear nothing.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;

use agent::phy::{PhyCollector, Scope, Settings};
use agent::service::Config;
use agent::sweep::{Halt, Link, Sweeper};
use agent::{MILLISECOND, Nanos, SECOND};
use mad_codec::vendor::model_name;
use mad_codec::{Guid, NodeType};
use model::tables::phy::{PhyRows, PhyStatus};
use model::{Node, RawSweep, Samples, Status};

use super::Verdict::{self, Failed, Fine, Warning};

/// A read that clears shows in the next one. The third allows for a first that was cut short.
const VISITS: usize = 3;
const PERIOD: Nanos = 300 * MILLISECOND;
const PATIENCE: Nanos = 60 * SECOND;

/// The first node of each model that answers. A multi-plane adapter's ports are not read.
fn one_of_each_model(raw: &RawSweep, samples: &Samples) -> Vec<Node> {
    let topology = &raw.topology;
    let mut models = BTreeMap::new();
    for row in (0..topology.len()).filter(|&row| samples.status[row] == Status::Ok) {
        let node = topology.node_of(row);
        let model = (
            node.vendor_id,
            node.device_id,
            node.kind == NodeType::Switch,
        );
        models.entry(model).or_insert_with(|| node.clone());
    }
    models.into_values().collect()
}

pub(super) fn check(
    sweeper: &mut Sweeper,
    link: &mut Link<'_>,
    config: &Config,
) -> Result<Vec<Verdict>, Halt> {
    let first = sweeper.sweep(link, 1)?;
    let nodes = one_of_each_model(&first.raw, &first.samples);
    let settings = Settings {
        scope: config.phy.scope,
        period: PERIOD,
        nodes: Some(nodes.iter().map(|node| node.guid).collect()),
    };
    let gathered = Rc::new(RefCell::new(PhyRows::default()));
    let shared = Rc::clone(&gathered);
    let deliver = move |rows| shared.borrow_mut().append(rows);
    sweeper.add_collector(Box::new(PhyCollector::new(
        settings,
        &config.sweep,
        deliver,
    )));

    let has_enough = |node: &Node| {
        let rows = gathered.borrow();
        rows.devices
            .iter()
            .filter(|row| row.guid == node.guid)
            .count()
            >= VISITS
    };
    let deadline = link.transport.now() + PATIENCE;
    let mut fallen: HashSet<Guid> = HashSet::new();
    for id in 2.. {
        sweeper.idle(link, link.transport.now() + PERIOD)?;
        let sweep = sweeper.sweep(link, id)?;
        let clears = sweep.samples.unexpected_clear.values().set_indices();
        fallen.extend(clears.map(|row| sweep.raw.topology.keys()[row].guid));
        if nodes.iter().all(has_enough) || link.transport.now() > deadline {
            break;
        }
    }
    sweeper.stop_collectors();
    let rows = gathered.borrow();
    let judge = |node: &Node| verdict(node, &rows, fallen.contains(&node.guid), config.phy.scope);
    Ok(nodes.iter().map(judge).collect())
}

fn verdict(node: &Node, rows: &PhyRows, has_fallen: bool, scope: Scope) -> Verdict {
    let firmware = rows
        .devices
        .iter()
        .rfind(|row| row.guid == node.guid)
        .and_then(|row| row.firmware.as_ref());
    let model = model_name(node.vendor_id, node.device_id)
        .map_or_else(|| format!("model {:#06x}", node.device_id), str::to_owned);
    let device = match firmware {
        Some(firmware) => format!("{model} {firmware} ({})", node.name),
        None => format!("{model} ({})", node.name),
    };
    let ports = || rows.ports.iter().filter(|row| row.guid == node.guid);
    let has = |status: PhyStatus| ports().any(|row| row.status == status);
    let counted: HashSet<u8> = ports()
        .filter(|row| row.bits.is_some())
        .map(|row| row.port)
        .collect();
    let has_registers = ports().any(|row| row.bits.is_some() && !row.estimated);
    let modules: HashSet<u8> = rows
        .modules
        .iter()
        .filter(|row| row.guid == node.guid)
        .map(|row| row.port)
        .collect();

    if has_fallen || has(PhyStatus::Cleared) {
        let lesser = if scope == Scope::All {
            "standard"
        } else {
            "off"
        };
        return Failed(
            format!("a counter of {device} fell while it was read"),
            format!(
                "unless another tool cleared it just then, run with --phy {lesser} and report this model and firmware"
            ),
        );
    }
    if has(PhyStatus::Paused) {
        return Warning(
            format!("{device} is slow to answer, so it would be read less often"),
            "check the load on the device; its port counters are swept all the same".to_owned(),
        );
    }
    let lacks_vendor_answer =
        firmware.is_none() && node.vendor_id == mad_codec::vendor::NVIDIA && has(PhyStatus::First);
    if counted.is_empty() && (has(PhyStatus::NoResponse) || ports().next().is_none())
        || lacks_vendor_answer
    {
        return Warning(
            format!("{device} does not answer all that is asked"),
            "if the subnet manager gives out VS_Keys, name its file with --guid2vskey".to_owned(),
        );
    }
    let source = if has_registers {
        "registers"
    } else {
        "standard FEC counters"
    };
    Fine(match counted.len() {
        0 => format!("{device} offers no error counts, and no counter fell"),
        count => format!(
            "{device} gave the {source} of {count} port(s) and {} module(s), and no counter fell",
            modules.len()
        ),
    })
}
