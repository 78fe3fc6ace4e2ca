use mad_codec::Counter::*;

use super::*;

const LINE_RATE: f64 = 25e9;
/// Three hosts overload another. One of them also sends to a bystander.
const HOT_SPOT: &str = "flow = [
    { pattern = 'incast', to = 'cn00003 mlx5_0', hosts = ['cn00001 mlx5_0', 'cn00009 mlx5_0', 'cn00013 mlx5_0'], level = 0.5, at = '10s', until = '20s' },
    { from = 'cn00001 mlx5_0', to = 'cn00002 mlx5_0', level = 0.45 },
]";

impl Bench {
    /// For each port, the shares of the next second in which it sends and waits, at 4x HDR.
    fn shares(&mut self, ports: &[(Guid, u8)]) -> Vec<(f64, f64)> {
        let mut read = |now| {
            ports
                .iter()
                .map(|&(guid, port)| self.fabric.counters(now, guid, port))
                .collect()
        };
        let (before, after): (Vec<_>, Vec<_>) =
            (read(self.now), read(self.now + Duration::from_secs(1)));
        self.now += Duration::from_secs(1);
        let share = |at: usize, counter: Counter, bytes: f64| {
            let gain = after[at][counter.index()] - before[at][counter.index()];
            (gain as f64 * bytes / LINE_RATE * 100.0).round() / 100.0
        };
        let linked = self.fabric.ports();
        let tick_bytes = |at: usize| {
            let node = linked.iter().find(|port| port.guid == ports[at].0).unwrap();
            match node.device_id {
                4119 => 128.0,
                4129 => 32.0,
                _ => 8.0,
            }
        };
        (0..ports.len())
            .map(|at| {
                (
                    share(at, XmitBytes, 4.0),
                    share(at, XmitWait, tick_bytes(at)),
                )
            })
            .collect()
    }

    fn all_ports(&self) -> Vec<(Guid, u8)> {
        self.fabric
            .ports()
            .iter()
            .map(|end| (end.guid, end.port))
            .collect()
    }
}

#[test]
fn an_incast_fills_its_root_and_holds_up_a_bystander_while_it_lasts() {
    let mut bench = Bench::new(HOT_SPOT);
    let root = (bench.guid("leaf-00-01"), 1);
    let sender = (bench.guid("cn00001 mlx5_0"), 1);
    let ports = [root, sender, (bench.guid("leaf-00-00"), 2)];
    let calm = [(0.0, 0.0), (0.45, 0.0), (0.45, 0.0)];
    assert_eq!(bench.shares(&ports), calm);
    assert_eq!(
        bench.at(10.0).shares(&ports),
        [(1.0, 0.0), (0.67, 0.33), (0.33, 0.0)]
    );

    let [congestion] = &bench.fabric.congestion(bench.now)[..] else {
        panic!("not one root")
    };
    assert_eq!((congestion.root, congestion.oversubscription), (root, 1.5));
    let all = bench.all_ports();
    let waiting = all
        .iter()
        .zip(bench.shares(&all))
        .filter(|(_, (_, wait))| *wait > 0.01);
    assert_eq!(
        waiting.map(|(&port, _)| port).collect::<Vec<_>>(),
        congestion.victims
    );
    assert_eq!(bench.check_both_ends(), 96);

    assert_eq!(bench.at(20.0).shares(&ports), calm);
    assert_eq!(bench.fabric.congestion(bench.now), []);
}

#[test]
fn a_slow_receiver_or_link_is_a_root() {
    let flow = "flow = [{ from = 'cn00001 mlx5_0', to = 'cn00002 mlx5_0', level = 0.8 }]";
    for (fault, root_waits) in [
        ("'slow-receiver', level = 0.25", 0.75),
        ("'retrain', rate = '1xHDR'", 0.0),
    ] {
        let mut bench = Bench::new(&format!(
            "{flow}\nfault = [{{ node = 'cn00002 mlx5_0', kind = {fault} }}]"
        ));
        let root = (bench.guid("leaf-00-00"), 2);
        let sender = (bench.guid("cn00001 mlx5_0"), 1);
        assert_eq!(
            bench.shares(&[root, sender]),
            [(0.25, root_waits), (0.25, 0.75)]
        );
        let congestion = bench.fabric.congestion(bench.now);
        assert_eq!(
            congestion,
            [madsweep_sim::Congestion {
                root,
                oversubscription: 3.2,
                victims: vec![sender]
            }]
        );
    }
}

#[test]
fn a_busy_fabric_delivers_everything_and_hardly_waits() {
    for seed in 0..10 {
        let text = format!(
            "topology = 'fat-tree:8'\nseed = {seed}\nflow = [{{ pattern = 'uniform', level = 0.8 }}]"
        );
        let mut bench = Bench {
            fabric: Fabric::new(&Scenario::from_toml(&text).unwrap()),
            now: Duration::ZERO,
        };
        assert_eq!(bench.fabric.congestion(bench.now), [], "seed {seed}");
        let shares = bench.shares(&bench.all_ports());
        assert!(
            shares[..128].iter().all(|&(sent, _)| sent == 0.8),
            "the hosts come first"
        );
        assert!(shares.iter().all(|&(_, wait)| wait <= 0.01));
    }
}

#[test]
fn a_switch_sends_what_it_receives_however_congested() {
    for seed in 0..20 {
        let mut bench = Bench::new(&format!(
            "seed = {seed}
            flow = [{{ pattern = 'permutation', level = 0.9 }}, {{ pattern = 'incast', to = 'cn00005 mlx5_0', count = 5, level = 0.4 }}]
            fault = [{{ kind = 'link-down', node = 'spine-01-00', port = 3, at = '500ms' }}]"
        ));
        let ends = bench.fabric.ports();
        let mut read = |seconds| -> Vec<_> {
            ends.iter()
                .map(|end| {
                    bench
                        .fabric
                        .counters(Duration::from_secs(seconds), end.guid, end.port)
                })
                .collect()
        };
        let before = read(0);
        let after = read(1);
        let gain = |at: usize, counter: Counter| {
            (after[at][counter.index()] - before[at][counter.index()]) as f64
        };
        for first in (16..96).step_by(4) {
            let [sent, received] = [XmitBytes, RcvBytes]
                .map(|counter| (first..first + 4).map(|at| gain(at, counter)).sum::<f64>());
            assert!(
                (sent - received).abs() <= sent * 0.002,
                "seed {seed}: {sent} and {received}"
            );
        }
        assert!(!bench.fabric.congestion(Duration::from_secs(1)).is_empty());
    }
}

#[test]
fn a_flow_goes_round_a_broken_link() {
    let mut bench = Bench::new(
        "flow = [{ from = 'cn00001 mlx5_0', to = 'cn00016 mlx5_0', level = 0.5 }]
        fault = [
            { kind = 'link-down', node = 'leaf-00-00', port = 3, at = '1s', until = '3s' },
            { kind = 'link-down', node = 'leaf-00-00', port = 4, at = '2s' },
        ]",
    );
    let last = [(bench.guid("leaf-03-01"), 2)];
    assert_eq!(
        [(); 4].map(|()| bench.shares(&last)[0].0 > 0.49),
        [true, true, false, true]
    );
}
