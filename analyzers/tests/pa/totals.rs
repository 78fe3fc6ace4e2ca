//! Running totals.

use mad_codec::Counter::*;
use mad_codec::NodeType;
use madsweep_analyzers::Totals;
use madsweep_analyzers::query::Call;
use model::LiveImage;

use crate::fabric::{Fabric, call, pick, rows};

struct Agent(Totals, LiveImage);

impl Agent {
    fn new(fabric: &Fabric) -> Agent {
        let (mut totals, [first, second]) = (Totals::default(), fabric.images());
        totals.add(&first);
        totals.add(&second);
        Agent(totals, second)
    }

    fn sweep(&mut self, fabric: &Fabric) {
        // Its restarts are told against zero, and not against the sweep before.
        self.1 = fabric.image();
        self.1.restarts.clear();
        self.0.add(&self.1);
    }

    fn totals(&self, parameters: &str, columns: &str) -> String {
        let Ok(Call::Ask(request, _)) = call(&format!("counters mode=totals {parameters}")) else {
            panic!()
        };
        pick(
            &rows(&request.answer_from(&self.1, &self.0).unwrap()),
            columns,
        )
    }

    fn clear(&mut self, parameters: &str) -> String {
        let Ok(Call::Clear(request)) = call(&format!("clear {parameters}")) else {
            panic!()
        };
        pick(
            &rows(&request.clear(&self.1, &mut self.0).unwrap()),
            "ports",
        )
    }
}

#[test]
fn a_clear_zeroes_only_what_it_names() {
    let mut fabric = Fabric::pair();
    fabric.config = "vf = [{ name = 'v', pkey = 0x7fff, sls = 0 }]".to_owned();
    fabric.link((1, 2), (1, 3));
    for port in [(1, 1), (1, 2), (1, 3), (2, 1)] {
        fabric.count(port, &[(RcvErrors, 5), (XmitPackets, 7)]);
        fabric
            .count_on(port, 0, &[(XmitPackets, 4)])
            .count_on(port, 15, &[(XmitPackets, 3)]);
    }
    let mut agent = Agent::new(&fabric);
    assert_eq!(agent.clear("lid=1 port=2 counter=rcv_errors"), "1");
    assert_eq!(
        agent.totals("group=All", "rcv_errors xmit_packets"),
        "5 7; 0 7; 5 7; 5 7"
    );
    assert_eq!(agent.clear("vf=v lid=1 port=255"), "3");
    assert_eq!(agent.totals("vf=v", "xmit_packets"), "0; 0; 0; 4");
    assert_eq!(
        agent.totals("lid=1 port=1", "xmit_packets interval_us"),
        "7 10000000"
    );
    assert_eq!(agent.clear("all=true"), "4");
    assert_eq!(
        agent.totals("lid=1 port=1", "xmit_packets interval_us"),
        "0 0"
    );
    assert_eq!(
        agent.totals("vf=HIDDEN_VL15_VF", "xmit_packets"),
        "3; 3; 3; 3"
    );

    agent.sweep(fabric.count((1, 1), &[(XmitPackets, 9)]));
    assert_eq!(agent.totals("lid=1 port=1", "xmit_packets"), "2");
}

#[test]
fn totals_go_on_through_absence_a_restart_and_a_hardware_clear() {
    let mut fabric = Fabric::pair();
    fabric
        .count((2, 1), &[(XmitBytes, 10), (RcvErrors, 9)])
        .count_on((2, 1), 15, &[(XmitPackets, 3)]);
    let mut agent = Agent::new(&fabric);
    let mut without = Fabric::omni_path();
    without.node(1, NodeType::Switch, "leaf").end((1, 0));
    agent.sweep(&without);

    agent.0 = Totals::restore(agent.0.batches().map(Ok)).unwrap();
    agent.sweep(
        fabric
            .count((2, 1), &[(XmitBytes, 25), (RcvErrors, 2)])
            .count_on((2, 1), 15, &[(XmitPackets, 8)]),
    );
    let columns = "xmit_bytes rcv_errors unexpected_clear cleared";
    let totals = agent.totals("lid=2", columns);
    assert!(
        totals.starts_with("200 11 true ") && totals.contains(",rcv_errors,"),
        "{totals}"
    );
    assert_eq!(agent.totals("lid=2 vf=HIDDEN_VL15_VF", "xmit_packets"), "8");

    agent.sweep(&without);
    agent.clear("all=true");
    agent.sweep(&fabric);
    assert_eq!(
        agent.totals("lid=2", "xmit_bytes rcv_errors unexpected_clear"),
        "0 0 false"
    );
}

#[test]
fn a_total_stops_at_the_largest_number() {
    let mut fabric = Fabric::pair();
    let mut agent = Agent::new(&fabric);
    for count in [1, 2, 3] {
        agent.sweep(fabric.count((1, 1), &[(XmitWait, count << 62)]));
    }
    assert_eq!(agent.totals("lid=1", "xmit_wait"), i64::MAX.to_string());
}

#[test]
fn totals_are_incomplete_from_a_failover_until_they_are_cleared() {
    let mut fabric = Fabric::pair();
    let mut agent = Agent::new(fabric.count((1, 1), &[(RcvErrors, 5)]));
    assert_eq!(agent.totals("group=All", "incomplete"), "false; false");

    agent.1.info.epoch = 1;
    agent.0.add(&agent.1);
    assert_eq!(
        agent.totals("group=All", "rcv_errors incomplete"),
        "5 true; 0 true"
    );
    agent.clear("lid=1 counter=rcv_errors");
    agent.clear("lid=2");

    agent.0 = Totals::restore(agent.0.batches().map(Ok)).unwrap();
    agent.0.add(&agent.1);
    assert_eq!(agent.totals("group=All", "incomplete"), "true; false");
    assert_eq!(
        agent.totals("lid=1 counter=rcv_errors", "incomplete"),
        "false"
    );
    let Ok(Call::Ask(request, _)) = call("counters mode=totals") else {
        panic!()
    };
    let answer = request.answer_from(&agent.1, &agent.0).unwrap();
    assert!(model::notes::of(&answer).any(|note| note.contains("1 port(s) are incomplete")));
}
