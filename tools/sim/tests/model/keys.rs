//! A different M_Key for each port.

use std::collections::{HashMap, HashSet};

use mad_codec::smp::NodeInfo;
use mad_codec::smp::attribute::NODE_INFO;

use super::*;

fn entries(file: &str) -> HashMap<&str, &str> {
    file.split_terminator("\n\n")
        .map(|entry| entry.split_once(' ').unwrap())
        .collect()
}

fn node_info(bench: &mut Bench, ports: &[u8], key: &str) -> Option<NodeInfo> {
    let mut mad = [0; 256];
    smp::encode_get(
        &mut mad,
        &via(ports),
        NODE_INFO,
        0,
        key.parse::<Guid>().unwrap().0,
    );
    let reply = bench.ask(Address::smi(Lid::PERMISSIVE, 0), &mad)?;
    NodeInfo::decode(&reply[smp::DATA])
}

#[test]
fn opensms_files_give_each_key_before_it_is_needed() {
    let mut bench = Bench::new("subnet.m_key_per_port = true");
    let keys = bench.fabric.guid2mkey();
    let keys = entries(&keys);
    let neighbors = bench.fabric.neighbors();
    let neighbors = entries(&neighbors);
    assert_eq!(keys.values().collect::<HashSet<_>>().len(), 36);
    assert_eq!(neighbors.len(), 96);

    let path = [1, 3, 3, 2, 1, 1];
    let mut guid = "0x0002c90300000011";
    for hop in 0..path.len() {
        guid = neighbors[format!("{guid}:{}", path[hop]).as_str()]
            .split_once(':')
            .unwrap()
            .0;
        let info = node_info(&mut bench, &path[..=hop], keys[guid]).unwrap();
        assert_eq!(info.port_guid.to_string(), guid);
    }
    assert_eq!(bench.fabric.m_key_violations(), 0);

    assert_eq!(node_info(&mut bench, &[1], keys[guid]), None);
    bench.fabric.change_m_key(99);
    assert_eq!(node_info(&mut bench, &path, keys[guid]), None);
    assert_eq!(bench.fabric.m_key_violations(), 2);
}
