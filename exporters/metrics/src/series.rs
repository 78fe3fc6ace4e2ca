//! Every exported series, declared once. Both encodings and the manual's table follow from this one.
//! Each port counter and gauge names its series where it is declared, in `mad_codec`.

use std::sync::LazyLock;

use mad_codec::counter::{Direction, Metric};
use mad_codec::{Counter, Gauge};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Counter,
    /// A level that makes sense added up, such as a number of ports.
    UpDownCounter,
    Gauge,
    Histogram,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Series {
    pub name: &'static str,
    pub kind: Kind,
    /// In UCUM's spelling.
    pub unit: &'static str,
    pub help: &'static str,
}

macro_rules! series {
    ($($id:ident = $name:literal, $kind:ident, $unit:literal, $help:literal;)*) => {
        $(pub(super) const $id: &Series = &Series { name: $name, kind: Kind::$kind, unit: $unit, help: $help };)*
        pub(super) const ALL: &[&Series] = &[$($id),*];
    };
}

series! {
    IO = "hw.network.io", Counter, "By", "Bytes that the port sent or received";
    PACKETS = "hw.network.packets", Counter, "{packet}", "Packets that the port sent or received";
    UNICAST = "madsweep.port.unicast.packets", Counter, "{packet}", "Unicast packets";
    MULTICAST = "madsweep.port.multicast.packets", Counter, "{packet}", "Multicast packets";
    ERRORS = "hw.errors", Counter, "{error}", "Errors and discards that the port counted";
    STALLS = "madsweep.port.stalls", Counter, "{tick}", "Ticks that the port lost to waiting";
    NOTICES = "madsweep.port.congestion.notices", Counter, "{packet}", "Packets with a FECN or BECN mark";
    UP = "hw.network.up", UpDownCounter, "1", "1 if the link is active, else 0";
    LIMIT = "hw.network.bandwidth.limit", UpDownCounter, "By/s", "The link's data rate in one direction";
    ENABLED = "madsweep.port.bandwidth.enabled", UpDownCounter, "By/s", "The best rate that both ends have enabled";
    UTILIZATION = "hw.network.bandwidth.utilization", Gauge, "1", "The share of the link's rate that the port sent";
    RESPONDING = "madsweep.port.responding", UpDownCounter, "1", "1 if the port answered, 0 if it was asked in vain";

    GROUP_IO = "madsweep.group.io", Counter, "By", "Bytes that the group's ports sent or received";
    GROUP_ERRORS = "madsweep.group.errors", Counter, "{error}", "Errors and discards that the group's ports counted";
    GROUP_PORTS = "madsweep.group.ports", Gauge, "{port}", "Ports in the scope";
    GROUP_UNREAD = "madsweep.group.unread.ports", Gauge, "{port}", "Ports in the scope without a reading";
    GROUP_THROUGHPUT = "madsweep.group.throughput", Gauge, "By/s", "What the scope's ports sent";
    GROUP_PACKETS = "madsweep.group.packets", Gauge, "{packet}/s", "What the scope's ports sent, in packets";
    GROUP_UTILIZATION = "madsweep.group.max_utilization", Gauge, "1", "The utilization of the scope's busiest port";
    GROUP_SCORE = "madsweep.group.max_score", Gauge, "{score}", "The scope's highest score in the category";
    GROUP_FAILING = "madsweep.group.failing.ports", Gauge, "{port}", "Ports at or above the category's threshold";
    LINK_SCORE = "madsweep.link.score", Gauge, "{score}", "The recent peak score of one of the worst links";
    LINK_UTILIZATION = "madsweep.link.utilization", Gauge, "1", "The recent peak utilization of one of the busiest links";

    FINDING = "madsweep.finding", Gauge, "{finding}", "1 for each open finding";
    FINDINGS = "madsweep.findings", Gauge, "{finding}", "Open findings";
    OMITTED_FINDINGS = "madsweep.omitted.findings", Gauge, "{finding}", "Open findings past the limit, which have no series of their own";
    LINK_BER = "madsweep.link.ber", Gauge, "1", "The bit error rate of one of the worst receivers, over its last interval";
    PHY_UNREAD = "madsweep.phy.unread.ports", Gauge, "{port}", "Ports with a link whose quality is unknown";
    SWITCH_TEMPERATURE = "madsweep.switch.temperature", Gauge, "Cel", "The temperature of the switch's chip";
    SWITCH_TEMPERATURE_LIMIT = "madsweep.switch.temperature.limit", Gauge, "Cel", "The switch's own limit for its chip's temperature";
    SWITCH_FAULTY_FANS = "madsweep.switch.faulty.fans", Gauge, "{fan}", "Fans that the switch finds too slow or too fast";
    PORT_BER = "madsweep.port.ber", Gauge, "1", "The port's bit error rate over its last interval";
    PORT_MARGIN = "madsweep.port.fec.margin", Gauge, "{symbol}", "How many more bad symbols FEC could have corrected in the worst codeword";
    MODULE_TEMPERATURE = "madsweep.module.temperature", Gauge, "Cel", "The temperature of the port's optical module";
    MODULE_RX_POWER = "madsweep.module.rx_power.dbm", Gauge, "{dBm}", "The light that the port's dimmest lane receives";

    SWEEPS = "madsweep.sweeps", Counter, "{sweep}", "Sweeps that reached the exporters";
    SWEEP_DURATION = "madsweep.sweep.duration", Histogram, "s", "How long sweeps took";
    SWEEP_TIME = "madsweep.sweep.start_time", Gauge, "s", "When the latest sweep started, in Unix time";
    SWEEP_PERIOD = "madsweep.sweep.period", Gauge, "s", "The time from one sweep to the next";
    EPOCH = "madsweep.epoch", Gauge, "{takeover}", "The epoch under which the agent sweeps";
    RIVALS = "madsweep.rival.sweepers", Gauge, "{agent}", "1 if another agent is known to sweep this fabric too, else 0";
    PORTS = "madsweep.ports", Gauge, "{port}", "Ports by their status in the latest sweep";
    SATURATED = "madsweep.saturated.ports", Gauge, "{port}", "Ports with a counter that is stuck at its maximum";
    MANAGERS = "madsweep.subnet_managers", Gauge, "{manager}", "Subnet managers on the fabric";
    MADS_SENT = "madsweep.mads.sent", Counter, "{mad}", "Counter requests, with their retries";
    MADS_TIMED_OUT = "madsweep.mads.timed_out", Counter, "{mad}", "Counter requests that got no reply in time";
    SMPS_SENT = "madsweep.smps.sent", Counter, "{mad}", "SMPs sent to keep the topology true";
    ROUND_TRIP = "madsweep.mad.round_trip", Gauge, "s", "A quantile of the time from request to reply";
    DROPPED = "madsweep.images.dropped", Counter, "{image}", "Sweeps that a consumer was too slow to take";
    STORE_FAILURES = "madsweep.store.failures", Counter, "{failure}", "Writes to the store that failed";
    STORE_PAUSED = "madsweep.store.paused", Gauge, "{store}", "1 while storing is paused because the disk is nearly full, else 0";
    EXPORT_FAILURES = "madsweep.export.failures", Counter, "{failure}", "OTLP exports that did not arrive whole";
    EXPORT_PAUSES = "madsweep.export.pauses", Counter, "{pause}", "Times that the collector asked for a pause of over 5 s";
    OMITTED_GROUPS = "madsweep.omitted.groups", Gauge, "{group}", "Groups past the limit, which have no series";
    OMITTED_PORTS = "madsweep.omitted.ports", Gauge, "{port}", "Ports that have no series of their own";
    REJECTED = "madsweep.export.rejected.points", Counter, "{point}", "Points that the collector took but rejected";
    ACM = "madsweep.acm.events", Counter, "{event}", "The counters of the ibacm service";
    ACM_ENDPOINT = "madsweep.acm.endpoint.events", Counter, "{event}", "The counters of one ibacm endpoint";
}

const DIRECTION: &str = "network.io.direction";
/// The name of a counter that shares a series with others.
pub(super) const COUNTER: &str = "madsweep.counter";

/// The series that carries a port counter, and the attribute that tells it from the others there.
fn of_counter(counter: Counter) -> (&'static Series, (&'static str, &'static str)) {
    let directed = |direction: Direction| match direction {
        Direction::Transmit => (DIRECTION, "transmit"),
        Direction::Receive => (DIRECTION, "receive"),
    };
    match counter.declaration().metric {
        Metric::Bytes(direction) => (IO, directed(direction)),
        Metric::Packets(direction) => (PACKETS, directed(direction)),
        Metric::Unicast(direction) => (UNICAST, directed(direction)),
        Metric::Multicast(direction) => (MULTICAST, directed(direction)),
        Metric::Errors => (ERRORS, ("error.type", counter.name())),
        Metric::Stalls => (STALLS, (COUNTER, counter.name())),
        Metric::CongestionNotices => (NOTICES, (COUNTER, counter.name())),
    }
}

pub(super) fn of_gauge(gauge: Gauge) -> &'static Series {
    static SERIES: LazyLock<[Series; Gauge::COUNT]> = LazyLock::new(|| {
        Gauge::ALL.map(|gauge| {
            let declared = gauge.declaration();
            Series {
                name: declared.metric,
                kind: Kind::Gauge,
                unit: declared.unit,
                help: declared.help,
            }
        })
    });
    &SERIES[gauge as usize]
}

/// The counters that a port series carries, each with its attribute.
pub(super) fn counters_in(
    series: &Series,
) -> impl Iterator<Item = (Counter, (&'static str, &'static str))> {
    Counter::ALL.into_iter().filter_map(move |counter| {
        let (carrier, attribute) = of_counter(counter);
        (carrier == series).then_some((counter, attribute))
    })
}

impl Series {
    /// The name that OpenTelemetry's translation to Prometheus gives, so that one query serves both routes.
    pub(super) fn prometheus_name(&self) -> String {
        let unit = match self.unit {
            "By" => "_bytes",
            "By/s" => "_bytes_per_second",
            "Cel" => "_celsius",
            "s" => "_seconds",
            "1" if self.kind == Kind::Gauge => "_ratio",
            unit if unit.ends_with("/s") => "_per_second",
            _ => "",
        };
        let total = if self.kind == Kind::Counter {
            "_total"
        } else {
            ""
        };
        format!("{}{unit}{total}", self.name.replace('.', "_"))
    }
}
