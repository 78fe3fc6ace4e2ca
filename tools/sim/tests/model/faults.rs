use mad_codec::Counter::*;
use mad_codec::link::PortState;
use mad_codec::pma::{ClassPortInfo, attribute::COUNTERS};
use mad_codec::smp::attribute::{PORT_INFO, SM_INFO};
use mad_codec::smp::{PortInfo, SmInfo, SmState};

use super::*;

fn with_fault(keys: &str) -> Bench {
    Bench::new(&format!("fault = [{{ {keys} }}]"))
}

fn port_info(bench: &mut Bench, route: Route, port: u32) -> PortInfo {
    PortInfo::decode(&bench.smp(route, PORT_INFO, port).unwrap()).unwrap()
}

#[test]
fn a_link_that_is_down_carries_nothing_and_is_routed_round() {
    let mut bench =
        with_fault("kind = 'link-down', node = 'leaf-00-00', port = 3, at = '1s', until = '5s'");
    let sent = bench.at(1.0).read(LEAF, 3, Block::Extended, XmitBytes);
    assert_eq!(
        bench.at(4.0).read(LEAF, 3, Block::Extended, XmitBytes),
        sent
    );
    assert_eq!(port_info(&mut bench, via(&[1]), 3).state, PortState::Down);
    assert_eq!(bench.name(via(&[1, 3])), None);
    assert_eq!(
        bench.read(Lid(25), 1, Block::Basic, LinkDowned),
        1,
        "at the far end"
    );
    assert!(bench.at(6.0).read(LEAF, 3, Block::Extended, XmitBytes) > sent);
}

#[test]
fn each_flap_is_counted() {
    let mut bench = with_fault(
        "kind = 'flap', node = 'leaf-00-00', port = 2, down = '1s', up = '1s', times = 3",
    );
    assert_eq!(bench.at(2.5).read(LEAF, 2, Block::Basic, LinkDowned), 2);
    assert_eq!(bench.at(60.0).read(Lid(2), 1, Block::Basic, LinkDowned), 3);
}

#[test]
fn a_retrained_link_is_slow_and_still_advertises_its_best() {
    let mut bench = with_fault("kind = 'retrain', node = 'cn00002 mlx5_0', rate = '1xEDR'");
    let port = port_info(&mut bench, Route::Lid(Lid(2)), 1);
    assert_eq!(port.rate(&port).unwrap().to_string(), "1xEDR");
    assert_eq!((port.width_supported, port.speed_ext_supported), (0x13, 7));
    let [before, after] =
        [0.0, 10.0].map(|at| bench.at(at).read(LEAF, 2, Block::Extended, XmitBytes));
    assert!((1..=31_250_000_000).contains(&((after - before) * 4)));
}

#[test]
fn silence_covers_the_pma_or_everything() {
    let mut bench = with_fault("kind = 'silent', node = 'leaf-00-00', scope = 'pma', until = '1s'");
    assert!(bench.pma(LEAF, COUNTERS, 1).is_none() && bench.name(via(&[1, 2])).is_some());
    assert!(bench.at(1.0).pma(LEAF, COUNTERS, 1).is_some());
    let mut bench = with_fault("kind = 'silent', node = 'leaf-00-00'");
    assert!(bench.name(via(&[1])).is_none() && bench.pma(Lid(2), COUNTERS, 1).is_none());
}

#[test]
fn a_reboot_zeroes_only_its_own_counters() {
    let mut bench = with_fault("kind = 'reboot', node = 'cn00002 mlx5_0', at = '1s', down = '2s'");
    assert_eq!(bench.at(2.0).pma(Lid(2), COUNTERS, 1), None);
    assert_eq!(bench.at(3.0).read(Lid(2), 1, Block::Extended, XmitBytes), 0);
    assert!(bench.read(LEAF, 2, Block::Extended, RcvBytes) > 0);
    assert_eq!(bench.read(LEAF, 2, Block::Extended, LinkDowned), 1);
}

#[test]
fn nodes_join_and_change_their_names_and_lids() {
    let mut bench = Bench::new(
        "fault = [
            { kind = 'join', node = 'cn00002 mlx5_0', at = '1s' },
            { kind = 'swap-lids', node = 'cn00002 mlx5_0', other = 'cn00003 mlx5_0', at = '2s' },
            { kind = 'rename', node = 'cn00003 mlx5_0', name = 'new', at = '3s' },
            { kind = 'set-lid', node = 'cn00003 mlx5_0', lid = 99, at = '4s' },
        ]",
    );
    let names = [0, 1, 2, 3, 4].map(|at| {
        bench
            .at(at.into())
            .name(Route::Lid(Lid(2)))
            .unwrap_or_default()
    });
    assert_eq!(names, ["", "cn00002 mlx5_0", "cn00003 mlx5_0", "new", ""]);
    assert_eq!(bench.name(Route::Lid(Lid(99))).unwrap(), "new");
}

#[test]
fn a_subnet_has_no_lids_until_a_manager_comes() {
    let mut bench = Bench::new(
        "subnet.managed = false\nfault = [{ kind = 'sm-failover', node = 'cn00002 mlx5_0', at = '1s' }]",
    );
    let own = port_info(&mut bench, via(&[]), 1);
    assert_eq!(
        (own.lid, own.sm_lid, own.state),
        (Lid(0), Lid(0), PortState::Init)
    );
    assert_eq!(bench.pma(LEAF, COUNTERS, 1), None);
    let own = port_info(bench.at(1.0), via(&[]), 1);
    assert_eq!(
        (own.lid, own.sm_lid, own.state),
        (Lid(1), Lid(2), PortState::Active)
    );
    let manager = SmInfo::decode(&bench.smp(Route::Lid(Lid(2)), SM_INFO, 0).unwrap()).unwrap();
    assert_eq!(manager.state, SmState::Master);
}

#[test]
fn a_redirected_pma_answers_where_it_says() {
    let mut bench = with_fault("kind = 'redirect', node = 'leaf-00-00', lid = 500, qp = 7");
    let reply = bench.pma(LEAF, COUNTERS, 1).unwrap();
    let info = ClassPortInfo::decode(&reply[64..]).unwrap();
    assert_eq!(
        (status(&reply), info.redirect_lid, info.redirect_qp),
        (2, Lid(500), 7)
    );
    let there = Address {
        qp: 7,
        ..Address::gsi(Lid(500), 0)
    };
    assert_eq!(status(&bench.ask(there, &get(COUNTERS, 1)).unwrap()), 0);
}

#[test]
fn loss_has_its_probability_and_replays_from_its_seed() {
    let answered = |seed: u64| {
        let mut bench = Bench::new(&format!("seed = {seed}\nloss.drop = 0.2"));
        (0..10_000)
            .map(|_| bench.pma(LEAF, COUNTERS, 1).is_some())
            .collect::<Vec<_>>()
    };
    assert!((7850..8150).contains(&answered(1).iter().filter(|&&answered| answered).count()));
    assert!(answered(1) == answered(1) && answered(1) != answered(2));
}
