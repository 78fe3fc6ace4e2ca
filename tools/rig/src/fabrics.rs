//! Topologies to test on.

use std::collections::HashMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use mad_codec::{Guid, NodeType};
use sim::{Fabric, LinkedPort, Scenario};

/// A made-up fabric of 22 linked ports with the oddities of real ones.
pub fn quirks() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fabrics/quirks.ibnetdiscover")
}

/// A made-up XDR fabric of two switch chips and two adapters, `a mlx5_0` and `b mlx5_0`. Each adapter
/// has a plane to each chip.
pub fn xdr_planes() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fabrics/xdr-planes.ibnetdiscover")
}

/// A made-up `ibdiagnet2.db_csv` of 12 linked ports, with one of each modelled device. `gpu02 mlx5_0`
/// and `gpu03 mlx5_0` have 141 and 2,497 symbol errors in PortCounters alone.
pub fn small_db_csv() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fabrics/small.db_csv")
}

/// A real NDR cluster of 2,228 linked ports: `tests/output/ibnetdiscover/example.out` of
/// NVIDIA/topograph.
pub fn ndr_dump() -> Option<PathBuf> {
    shared_fabric("ndr-dgx-2025.ibnetdiscover")
}

/// Seven nodes of a real NDR site's `ibdiagnet2.db_csv`.
pub fn ndr_db_csv() -> Option<PathBuf> {
    shared_fabric("ndr-small.db_csv")
}

/// A file that is not ours to publish. It is looked for under `$MADSWEEP_SHARED`, or `shared` beside
/// the checkout. Without it, this says on standard error that the test skips it.
fn shared_fabric(name: &str) -> Option<PathBuf> {
    let beside = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared");
    let shared = std::env::var_os("MADSWEEP_SHARED").map_or_else(beside, PathBuf::from);
    let path = shared.join("fabrics").join(name);
    let found = path.canonicalize().ok();
    if found.is_none() {
        // The test harness would swallow `eprintln!`.
        let _ = writeln!(
            std::io::stderr(),
            "SKIPPED the NDR cluster: there is no {}",
            path.display()
        );
    }
    found
}

/// Writes the simulator's `fat-tree:RADIX` into `directory`, as a dump that ibsim loads.
pub fn fat_tree_dump(radix: u8, directory: &Path) -> PathBuf {
    let scenario =
        Scenario::load(&format!("fat-tree:{radix}")).unwrap_or_else(|error| panic!("{error}"));
    let ports = Fabric::new(&scenario).ports();
    let ends: HashMap<(Guid, u8), &LinkedPort> = ports
        .iter()
        .map(|end| ((end.guid, end.port), end))
        .collect();
    let is_switch = |end: &LinkedPort| end.node_type == NodeType::Switch;
    let id = |end: &LinkedPort| {
        format!(
            "\"{}-{:016x}\"",
            if is_switch(end) { 'S' } else { 'H' },
            end.guid.0
        )
    };
    let port = |end: &LinkedPort| {
        if is_switch(end) {
            format!("[{}]", end.port)
        } else {
            format!("[{}]({:x}) ", end.port, end.port_guid.0)
        }
    };

    let mut text = String::new();
    for node in ports.chunk_by(|a, b| a.guid == b.guid) {
        let first @ LinkedPort {
            guid: Guid(guid),
            name,
            lid,
            device_id,
            ..
        } = &node[0];
        text += &format!("\nvendid=0x2c9\ndevid={device_id:#x}\nsysimgguid={guid:#x}\n");
        text += &if is_switch(first) {
            format!(
                "switchguid={guid:#x}({guid:x})\nSwitch\t{radix} {}\t\t# \"{name}\" base port 0 lid {lid} lmc 0\n",
                id(first)
            )
        } else {
            format!("caguid={guid:#x}\nCa\t1 {}\t\t# \"{name}\"\n", id(first))
        };
        for end in node {
            let peer = ends[&(end.peer_guid, end.peer_port)];
            let own_lid = if is_switch(end) {
                String::new()
            } else {
                format!("lid {lid} lmc 0 ")
            };
            text += &format!("{}\t{}{}\t\t# {own_lid}", port(end), id(peer), port(peer));
            text += &format!("\"{}\" lid {} {}\n", peer.name, peer.lid, end.rate);
        }
    }
    let path = directory.join(format!("fat-tree-{radix}.ibnetdiscover"));
    std::fs::write(&path, text).expect("the directory is writable");
    path
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fat_tree_dump_reads_back_as_the_same_tree() {
        let directory = tempfile::tempdir().unwrap();
        let ports = |spec: &str| Fabric::new(&Scenario::load(spec).unwrap()).ports();
        assert_eq!(
            ports(fat_tree_dump(4, directory.path()).to_str().unwrap()),
            ports("fat-tree:4")
        );
    }
}
