use mad_codec::pma::attribute::COUNTERS;
use madsweep_sim::DropCause;

use super::*;

fn burst(timing: &str, lids: impl IntoIterator<Item = u32>) -> Bench {
    let mut bench = Bench::new(&format!("[timing]\n{timing}"));
    for lid in lids {
        bench.send(Address::gsi(Lid(lid), 0), &get(COUNTERS, 1));
    }
    bench
}

fn arrivals_us(bench: &mut Bench) -> Vec<u128> {
    bench.drain().iter().map(|(at, _)| at.as_micros()).collect()
}

#[test]
fn a_device_serves_one_mad_at_a_time_and_devices_work_at_once() {
    let mut bench = burst(
        "hop_latency = '1us'\nservice_time = '100us'",
        [17, 17, 17, 2, 16],
    );
    assert_eq!(arrivals_us(&mut bench), [102, 104, 112, 202, 302]);
    let stats = bench.fabric.stats();
    assert_eq!(
        (
            stats.peak_outstanding_pma,
            stats.nodes[&bench.guid("leaf-00-00")].peak_outstanding
        ),
        (5, 3)
    );
}

#[test]
fn a_full_device_queue_drops() {
    let mut bench = burst("device_queue = 4", [17; 10]);
    assert_eq!(
        (
            bench.drain().len(),
            bench.fabric.stats().drops[&DropCause::DeviceQueue]
        ),
        (4, 6)
    );
}

#[test]
fn a_device_that_takes_no_time_never_drops() {
    let mut bench = burst("service_time = '0'", []);
    let mut mad = [0; 256];
    smp::encode_get(&mut mad, &via(&[1, 3, 1]), smp::attribute::NODE_INFO, 0, 0);
    bench.send(Address::smi(Lid::PERMISSIVE, 0), &mad);
    bench.send(Address::gsi(LEAF, 0), &get(COUNTERS, 1));
    assert_eq!(bench.drain().len(), 2);
}

#[test]
fn the_receive_queue_overflows_only_if_it_is_not_read() {
    assert_eq!(burst("receive_queue = 8", [17; 20]).drain().len(), 20);
    let mut bench = burst("receive_queue = 8", [17; 20]);
    let mut received = 0;
    bench
        .fabric
        .deliver(Duration::from_secs(1), |_| received += 1);
    assert_eq!(
        (
            received,
            bench.fabric.stats().drops[&DropCause::ReceiveQueue]
        ),
        (8, 12)
    );
}
