//! The codec beside Debian 12's opapmaquery and opasmaquery. `exchanges.json` has the requests that they
//! sent, the made-up replies that they got, and what they printed of those.

use std::collections::BTreeMap;

use mad_codec::Counter::{self, *};
use mad_codec::field::Wire;
use mad_codec::header::Header;
use mad_codec::opa::pma::{self, Block, ClassPortInfo, Clear, Get};
use mad_codec::opa::smp::{self, Map, NodeInfo, PortInfo, SmInfo, SwitchInfo, modifier};
use mad_codec::smp::{Path, Route, attribute};
use mad_codec::umad::{Address, RecordHeader};
use mad_codec::{CounterSet, Lid, Mad, opa};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use zerocopy::IntoBytes;

/// Each counter's word in a clear's mask, and the starts of its labels.
const NAMES: [(Counter, &str, &[&str]); 27] = [
    (XmitBytes, "TxD", &["Xmit Data"]),
    (RcvBytes, "RxD", &["Rcv Data"]),
    (XmitPackets, "TxP", &["Xmit Pkts"]),
    (RcvPackets, "RxP", &["Rcv Pkts"]),
    (
        MulticastXmitPackets,
        "MTxP",
        &["MC Xmit Pkts", "MC Xmt Pkts"],
    ),
    (MulticastRcvPackets, "MRxP", &["MC Rcv Pkts"]),
    (XmitWaitData, "TxWD", &["Xmit Wait Data"]),
    (XmitWait, "TxW", &["Xmit Wait"]),
    (CongestionDiscards, "CD", &["Congestion Discards"]),
    (RcvFecn, "RxF", &["Rcv FECN"]),
    (RcvBecn, "RxB", &["Rcv BECN"]),
    (XmitTimeCongestion, "TxTC", &["Xmit Time Cong"]),
    (XmitWastedBandwidth, "WBW", &["Xmit Wasted BW"]),
    (RcvBubble, "RxBb", &["Rcv Bubble"]),
    (MarkFecn, "MkF", &["Mark FECN"]),
    (RcvConstraintErrors, "RxCE", &["Rcv Constraint"]),
    (RcvSwitchRelayErrors, "RxSR", &["Rcv Sw"]),
    (XmitDiscards, "TxDc", &["Xmit Discards"]),
    (XmitConstraintErrors, "TxCE", &["Xmit Constraint"]),
    (RcvRemotePhysicalErrors, "RxRP", &["Rcv Rmt Phys"]),
    (LocalLinkIntegrityErrors, "LLI", &["Local Link Integ"]),
    (RcvErrors, "RxE", &["Rcv Errors"]),
    (ExcessiveBufferOverruns, "EBO", &["Exc. Buffer Overrun"]),
    (FmConfigErrors, "FMC", &["FM Config Errors"]),
    (LinkErrorRecovery, "LER", &["Link Error Recovery"]),
    (LinkDowned, "LD", &["Link Downed"]),
    (UncorrectableErrors, "Unc", &["Uncorrectable Errors"]),
];

struct Exchange {
    command: String,
    request: Vec<u8>,
    reply: Vec<u8>,
    printed: BTreeMap<String, String>,
}

/// Those whose command has one of `operations`.
fn exchanges(operations: &[&str]) -> Vec<Exchange> {
    let all: Vec<serde_json::Value> = serde_json::from_str(include_str!("exchanges.json")).unwrap();
    let bytes = |hex: &serde_json::Value| {
        let digits = hex.as_str().unwrap();
        (0..digits.len())
            .step_by(2)
            .map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap())
            .collect()
    };
    let read = |each: serde_json::Value| Exchange {
        command: each["command"].as_str().unwrap().to_owned(),
        request: bytes(&each["request"]),
        reply: bytes(&each["reply"]),
        printed: serde_json::from_value(each["printed"].clone()).unwrap(),
    };
    let wanted = |exchange: &Exchange| operations.contains(&exchange.flag("-o").unwrap());
    let found = Vec::from_iter(all.into_iter().map(read).filter(wanted));
    assert!(found.len() >= operations.len());
    found
}

/// Of `0x12`, `5 (Excellent)` or `8 MB (1000000 Flits)`.
fn number(text: &str) -> u64 {
    let text = text
        .strip_suffix(" Flits)")
        .map_or(text, |flits| flits.split_once('(').unwrap().1);
    let word = text.split([' ', ':']).next().unwrap();
    word.strip_prefix("0x")
        .map_or_else(|| word.parse(), |hex| u64::from_str_radix(hex, 16))
        .unwrap()
}

impl Exchange {
    fn flag(&self, name: &str) -> Option<&str> {
        self.command
            .split(' ')
            .skip_while(|word| *word != name)
            .nth(1)
    }

    fn number_flag(&self, name: &str) -> Option<u64> {
        self.flag(name).map(number)
    }

    fn mask_ports(&self) -> pma::Ports {
        let mask = self.number_flag("-n").unwrap();
        (0..64).filter(|port| mask >> port & 1 == 1).collect()
    }

    /// Ours is the tool's request but for its transaction id and the length of its padding.
    #[track_caller]
    fn sent(&self, encode: impl FnOnce(&mut Mad)) {
        let mut ours = [0; 256];
        let mut theirs = self.request.clone();
        encode(&mut ours);
        theirs[8..16].fill(0);
        assert!(theirs.iter().skip(256).all(|&byte| byte == 0));
        theirs.resize(256, 0);
        assert_eq!(ours[..], theirs, "{}", self.command);
    }

    /// Checks the request, and gives the reply's attribute.
    #[track_caller]
    fn smp(&self, attribute: u16, modifier: u32) -> &[u8] {
        let route = self
            .number_flag("-l")
            .map(|lid| Route::Lid(Lid(lid as u32)))
            .unwrap_or_else(|| {
                let hops = usize::from(Header::decode(&self.request).unwrap().hop_count);
                let words = Vec::from_iter(self.command.split(' '));
                let ports = Vec::from_iter(
                    words[words.len() - hops..]
                        .iter()
                        .map(|port| number(port) as u8),
                );
                Route::Directed(Path::from_ports(&ports).unwrap())
            });
        self.sent(|mad| smp::encode_get(mad, &route, attribute, modifier, 0));
        smp::data(&self.reply).unwrap()
    }

    #[track_caller]
    fn shows(&self, label: &str, ours: impl Wire) {
        assert_eq!(
            ours.to_wire(),
            number(&self.printed[label]),
            "{label} of {}",
            self.command
        );
    }
}

macro_rules! shows {
    ($exchange:ident, $info:ident: $($member:ident = $label:literal),* $(,)?) => {
        $($exchange.shows($label, $info.$member);)*
    };
}

#[test]
fn every_counter_of_every_port_and_lane() {
    for exchange in exchanges(&["getportstatus", "getdatacounters", "geterrorcounters"]) {
        let (block, ports) = match exchange.flag("-o").unwrap() {
            "getportstatus" => (
                Block::Status,
                [exchange.number_flag("-m").unwrap_or(1) as u8]
                    .into_iter()
                    .collect(),
            ),
            "getdatacounters" => (Block::Data, exchange.mask_ports()),
            _ => (Block::Errors, exchange.mask_ports()),
        };
        let get = Get {
            block,
            ports,
            vl_mask: exchange.number_flag("-w").unwrap_or(0) as u32,
        };
        exchange.sent(|mad| get.encode(mad));
        assert_eq!(get.reply_bytes(), exchange.reply.len());

        let mut ours = BTreeMap::new();
        for port in get.read(&exchange.reply).unwrap() {
            let place = format!("port{}", port.number());
            let lanes = port
                .lanes()
                .map(|(vl, values)| (format!("{place}.vl{vl}"), values));
            for (place, values) in lanes.chain([(place.clone(), port.values())]) {
                ours.extend(
                    values
                        .iter()
                        .map(|(counter, value)| (format!("{place}.{counter:?}"), value)),
                );
            }
            ours.extend(
                port.link_quality()
                    .map(|quality| (format!("{place}.quality"), quality.into())),
            );
            ours.extend(
                port.error_summary()
                    .map(|summary| (format!("{place}.summary"), summary)),
            );
        }
        let theirs = exchange.printed.iter().filter_map(|(key, text)| {
            let (place, label) = key.split_at(key.find(char::is_uppercase).filter(|&at| at > 0)?);
            let named = NAMES
                .iter()
                .find(|(.., starts)| starts.iter().any(|start| label.starts_with(start)));
            let name = match label {
                "Port Number" | "VL Number" => return None,
                "Error Counter Summary" => "summary".to_owned(),
                _ if label.starts_with("Link Qual") => "quality".to_owned(),
                _ => format!("{:?}", named.unwrap().0),
            };
            Some((format!("{place}{name}"), number(text)))
        });
        assert_eq!(ours, theirs.collect(), "{}", exchange.command);

        assert!(
            get.read(&exchange.reply[..exchange.reply.len() - 1])
                .is_none()
        );
        assert!(
            Get {
                vl_mask: get.vl_mask ^ 2,
                ..get
            }
            .read(&exchange.reply)
            .is_none()
        );
    }
}

#[test]
fn a_clear_selects_the_counters_that_the_tool_names() {
    for exchange in exchanges(&["clearportstatus"]) {
        let words = exchange.printed["Counter Sel Mask"].split(' ').skip(1);
        let counters: CounterSet = words
            .map(|word| NAMES.iter().find(|name| name.1 == word).unwrap().0)
            .collect();
        let clear = Clear {
            ports: exchange.mask_ports(),
            counters,
        };
        assert_eq!(Clear::decode(&exchange.reply), Some(clear));
        // Without a choice the tool also sets the reserved bits.
        if exchange.flag("-e").is_some() {
            exchange.sent(|mad| clear.encode(mad));
        }
    }
}

#[test]
fn a_mad_holds_as_many_ports_as_fit() {
    let masks = [0, 0x1, 0x8001, 0x800f, opa::ALL_VLS];
    assert_eq!(
        masks.map(|mask| Block::Data.ports_per_mad(mask)),
        [14, 8, 5, 3, 1]
    );
    assert_eq!(
        masks.map(|mask| Block::Errors.ports_per_mad(mask)),
        [20, 19, 17, 14, 11]
    );
}

#[test]
fn nodes_and_switches() {
    for exchange in exchanges(&["nodeinfo"]) {
        let info = NodeInfo::decode(exchange.smp(attribute::NODE_INFO, 0)).unwrap();
        shows!(exchange, info: base_version = "BaseVersion", class_version = "ClassVersion", ports = "NumPorts");
        shows!(exchange, info: system_guid = "SystemImageGUID", guid = "NodeGUID", port_guid = "PortGUID");
        shows!(exchange, info: partition_capacity = "PartitionCap", device_id = "DeviceID", revision = "Revision");
        shows!(exchange, info: local_port = "u1.s.LocalPortNum", vendor_id = "u1.s.VendorID");
        assert_eq!(
            info.node_type.name() == "switch",
            exchange.printed["NodeType"] == "SW"
        );
    }
    for exchange in exchanges(&["nodedesc"]) {
        let text = mad_codec::smp::description(exchange.smp(attribute::NODE_DESCRIPTION, 0));
        assert_eq!(text, exchange.printed["NodeDescription"]);
    }
    for exchange in exchanges(&["swinfo"]) {
        let info = SwitchInfo::decode(exchange.smp(attribute::SWITCH_INFO, 0)).unwrap();
        shows!(exchange, info: linear_capacity = "LinearFDBCap", linear_top = "LinearFDBTop");
        shows!(exchange, info: partition_enforcement_capacity = "PartitionEnforcementCap");
        shows!(exchange, info: routing_supported = "RoutingMode.Supported", routing_enabled = "RoutingMode.Enabled");
        shows!(exchange, info: enhanced_port0 = "u2.s.EnhancedPort0");
    }
    for exchange in exchanges(&["classportinfo"]) {
        let info = ClassPortInfo::decode(&exchange.reply[pma::DATA_OFFSET..]).unwrap();
        shows!(exchange, info: base_version = "BaseVersion", class_version = "ClassVersion");
        shows!(exchange, info: capabilities = "Capability", capabilities2 = "Capability2");
    }
}

#[test]
fn ports() {
    for exchange in exchanges(&["portinfo"]) {
        let data = exchange.smp(
            attribute::PORT_INFO,
            modifier::port(exchange.number_flag("-m").unwrap() as u8),
        );
        let info = PortInfo::decode(data).unwrap();
        shows!(exchange, info:
            lid = "LID", vl_capacity = "VL.s2.Cap", physical_state = "PortStates.s.PortPhysicalState",
            state = "PortStates.s.PortState", m_key_protection = "s1.M_KeyProtectBits", lmc = "s1.LMC",
            sm_sl = "s2.MasterSMSL", operational_vls = "s4.OperationalVL", neighbor_port = "NeighborPortNum",
            link_down_reason = "LinkDownReason", neighbor_link_down_reason = "NeighborLinkDownReason",
            speed_supported = "LinkSpeed.Supported", speed_enabled = "LinkSpeed.Enabled",
            speed_active = "LinkSpeed.Active", width_supported = "LinkWidth.Supported",
            width_enabled = "LinkWidth.Enabled", width_active = "LinkWidth.Active",
            downgrade_supported = "LinkWidthDowngrade.Supported",
            downgrade_enabled = "LinkWidthDowngrade.Enabled",
            downgrade_transmit = "LinkWidthDowngrade.TxActive",
            downgrade_receive = "LinkWidthDowngrade.RxActive", sm_lid = "MasterSMLID", m_key = "M_Key",
            subnet_prefix = "SubnetPrefix", neighbor_guid = "NeighborNodeGUID",
            capabilities = "CapabilityMask.AsReg32", capabilities3 = "CapabilityMask3.AsReg16",
            management_allowed = "PortNeighborMode.MgmtAllowed", mtu_capacity = "MTU.Cap",
            neighbor_type = "PortNeighborMode.NeighborNodeType (0=FI,1=SW,>1=Unknown)",
            local_port = "LocalPortNum",
        );
        for vl in 0..32 {
            let label = format!(
                "MTUActive[{:02}].STL_VL_TO_MTU.s.VL{}_to_MTU",
                vl / 2,
                vl % 2
            );
            exchange.shows(&label, smp::vl_mtu(vl).get(data));
        }
    }
    // It trained at 4x, and sends on three lanes and receives on two.
    let info = PortInfo::decode(smp::data(&exchanges(&["portinfo"])[0].reply).unwrap()).unwrap();
    assert_eq!(
        (info.rate(), info.transmit_lanes(), info.vls()),
        ("2x25G".parse().ok(), Some(3), 0x803f)
    );
}

#[test]
fn keys_and_maps() {
    use smp::attribute::*;
    let requests = [
        ("slsc", SL_TO_SC, 0),
        ("scsl", SC_TO_SL, 0),
        ("scsc", SC_TO_SC, modifier::sc_to_sc(3, 5, 1)),
        ("scvlr", SC_TO_VL_RECEIVE, modifier::port(3)),
        ("scvlt", SC_TO_VL_TRANSMIT, modifier::port(3)),
        ("scvlnt", SC_TO_VL_NEIGHBOUR, modifier::port(3)),
    ];
    for (operation, attribute, modifier) in requests {
        let exchange = &exchanges(&[operation])[0];
        let map = Map::decode_all(exchange.smp(attribute, modifier))
            .next()
            .unwrap();
        for (index, value) in (0..).zip(map.0) {
            exchange.shows(&format!("map{index}"), value);
        }
    }
    let exchange = &exchanges(&["pkey"])[0];
    let keys = exchange
        .smp(attribute::PKEY_TABLE, modifier::pkeys(3, 1))
        .as_chunks()
        .0;
    for (index, &key) in (32..).zip(keys) {
        exchange.shows(&format!("key{index}"), u16::from_be_bytes(key));
    }
}

#[test]
fn a_long_lid_travels_in_a_gid() {
    let mut header = RecordHeader::default();
    let to = Address::gsi(Lid(0x12_3456), 2);
    header.set_address(to);
    assert_eq!(header.as_bytes()[28..35], [0x34, 0x56, 0, 0, 1, 0, 1]);
    assert_eq!(
        header.as_bytes()[44..52],
        [0, 0x06, 0x6a, 0, 0, 0x12, 0x34, 0x56]
    );
    assert_eq!(header.address(), to);
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_reply_makes_it_panic(mut bytes in vec(prop_oneof![20 => Just(0u8), 1 => any::<u8>()], 0..2100), attribute in 0x40u8..0x44) {
        if let Some(id) = bytes.get_mut(16..18) {
            id.copy_from_slice(&[0, attribute]);
        }
        let ports = Get::decode(&bytes).and_then(|get| get.read(&bytes)).into_iter().flatten();
        for port in ports {
            prop_assert!(port.lanes().map(|(_, lane)| lane.iter().count()).sum::<usize>() < 32 * 14);
        }
        prop_assert_eq!(Clear::decode(&bytes).is_some(), bytes.len() >= 60);
        prop_assert_eq!(SmInfo::decode(&bytes).is_some(), bytes.len() >= 26);
        prop_assert!(PortInfo::decode(&bytes).is_none_or(|info| info.vls() & !opa::ALL_VLS == 0));
    }
}
