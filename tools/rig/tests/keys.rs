//! A subnet with a different M_Key for each port, in virtual time. The simulator counts each wrong key.

use agent::SECOND;
use agent::keys::{Given, Keys, cache};
use agent::query::{self, Client, Error};
use agent::sweep::Settings;
use mad_codec::smp::{Path, Route};
use mad_codec::{Guid, Lid};
use madsweep_rig::virtual_time::{Bench, Virtual};
use model::Status;
use sim::{Fabric, Fault, Scenario};

const SCENARIO: &str = "topology = 'fat-tree:4'\n[subnet]\nm_key_per_port = true\n";

fn fabric() -> Fabric {
    Fabric::new(&Scenario::from_toml(SCENARIO).unwrap())
}

fn cache_of(fabric: &Fabric) -> Given {
    Given {
        by_port: cache::m_keys(&fabric.guid2mkey()).unwrap(),
        neighbors: Some(cache::neighbors(&fabric.neighbors()).unwrap()),
        ..Given::default()
    }
}

fn bench(keys: &Keys) -> Bench {
    Bench::with(
        SCENARIO,
        Settings {
            keys: keys.clone(),
            interval: SECOND,
            ..Settings::default()
        },
    )
}

#[track_caller]
fn assert_whole_without_a_wrong_key(bench: &mut Bench) {
    let image = bench.sweeps(10);
    assert_eq!(bench.differences(&image.topology), [""; 0]);
    assert_eq!(image.samples.count(Status::Ok), 96);
    assert_eq!(bench.net.fabric.m_key_violations(), 0);
}

#[test]
fn no_wrong_key_is_sent_in_discovery_in_rechecks_or_by_another_route() {
    let mut bench = bench(&cache_of(&fabric()).into());
    assert_whole_without_a_wrong_key(&mut bench);
    let node = bench.net.fabric.guid_of("leaf-00-00").unwrap();
    for port in 2..=4 {
        bench.apply(Fault::LinkDown {
            node,
            port,
            counted: true,
        });
        bench.sweeps(5);
        bench.apply(Fault::LinkUp {
            node,
            port,
            resets_errors: false,
        });
        assert_whole_without_a_wrong_key(&mut bench);
    }
}

#[test]
fn a_node_that_the_cache_lacks_is_not_asked_until_the_cache_has_it() {
    let fabric = fabric();
    let new = fabric.guid_of("leaf-01-00").unwrap();
    let mut old = cache_of(&fabric);
    old.by_port.remove(&new);
    old.neighbors
        .as_mut()
        .unwrap()
        .retain(|&(near, _), far| near != new && *far != new);
    let keys = Keys::from(old);
    let mut bench = bench(&keys);
    let topology = bench.sweeps(5).topology.clone();
    assert_eq!(
        topology.nodes().len(),
        33,
        "the leaf and its two hosts are missing"
    );
    assert_eq!(
        topology
            .ports()
            .iter()
            .filter(|port| port.leads_to_a_stranger())
            .count(),
        2
    );

    keys.replace(cache_of(&fabric));
    assert_whole_without_a_wrong_key(&mut bench);
}

#[test]
fn new_keys_count_from_the_next_smp() {
    let keys = Keys::from(cache_of(&fabric()));
    let mut bench = bench(&keys);
    bench.net.fabric.change_m_key(0x77);
    keys.replace(cache_of(&bench.net.fabric));
    assert_whole_without_a_wrong_key(&mut bench);
}

#[test]
fn single_queries_find_the_key_by_path_and_by_lid() {
    let mut net = Virtual::new(&Scenario::from_toml(SCENARIO).unwrap());
    let leaf: Guid = net.fabric.guid_of("leaf-00-00").unwrap();
    let given = Given {
        lids: [(Lid(17), leaf)].into(),
        ..cache_of(&net.fabric)
    };
    let mut client = Client::new(&mut net, query::limits(None), 0);
    client.use_keys(given.into());
    let path = |ports: &[u8]| Route::Directed(Path::from_ports(ports).unwrap());
    assert_eq!(client.node_info(path(&[1])).unwrap().guid, leaf);
    assert_eq!(client.node_info(Route::Lid(Lid(17))).unwrap().guid, leaf);
    assert!(client.node_info(path(&[1, 3, 3])).is_ok());
    for unknown in [path(&[1, 9]), Route::Lid(Lid(18))] {
        assert!(matches!(client.node_info(unknown), Err(Error::NoKey(_))));
    }
    assert_eq!(net.fabric.m_key_violations(), 0);
}
