//! Every field that `smp`, `sa` and `pma` print, beside infiniband-diags, on a mock whose replies are seeded
//! noise. ibsim's values are mostly 0, which would hide a field that is read from the wrong place.

use crate::common;

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::mpsc::{Receiver, channel};

use common::{madsweep, succeeds};
use mad_codec::header::{Header, class, method};
use mad_codec::ibsim::{HEADER_BYTES, MESSAGE_BYTES, control, socket_name};
use mad_codec::link::PortState;
use mad_codec::smp::{self, NodeInfo, PortInfo};
use mad_codec::{Guid, Lid, NodeType, pma, sa};
use rig::{Preload, output_of};

/// Answers each datagram to one of the sockets with what `edit` makes of it.
fn serve(sockname: &str, role: &str, mut edit: impl FnMut(&mut [u8]) + Send + 'static) {
    let address =
        SocketAddr::from_abstract_name(socket_name(sockname, format_args!("{role}"))).unwrap();
    let socket = UnixDatagram::bind_addr(&address).unwrap();
    let mut buffer = [0; MESSAGE_BYTES];
    std::thread::spawn(move || {
        while let Ok((length, client)) = socket.recv_from(&mut buffer) {
            edit(&mut buffer[..length]);
            let _gone = socket.send_to_addr(&buffer[..length], &client);
        }
    });
}

/// Describes an active adapter at LID 1, which is also the SM's.
fn answer_control(message: &mut [u8]) {
    let kind = u32::from_ne_bytes(*message[8..].first_chunk().unwrap());
    let lid = Lid(1);
    let guid = Guid(1);
    let payload = &mut message[16..];
    payload.fill(0);
    match kind {
        control::NODE_INFO => {
            let one_port = NodeInfo {
                ports: 1,
                local_port: 1,
                partition_capacity: 1,
                ..NodeInfo::default()
            };
            NodeInfo {
                node_type: NodeType::Adapter,
                guid,
                port_guid: guid,
                ..one_port
            }
            .encode(payload);
        }
        control::PORT_INFO => {
            let state = PortState::Active;
            PortInfo {
                lid,
                sm_lid: lid,
                local_port: 1,
                width_active: 1,
                state,
                ..PortInfo::default()
            }
            .encode(payload);
        }
        _ => {}
    }
}

/// Fills an attribute with noise, but keeps clear of where infiniband-diags are wrong or overrun a buffer.
fn answer(message: &mut [u8]) {
    let lid = message[1];
    message.copy_within(0..2, 4);
    let (envelope, mad) = message.split_at_mut(HEADER_BYTES);
    let mut header = Header::decode(mad).unwrap();
    let has_port =
        header.class == class::PMA && header.attribute != pma::attribute::CLASS_PORT_INFO;
    let port = if has_port { mad[65] } else { 0 };
    let asked_lid = mad[57];
    let seed = [
        lid,
        asked_lid,
        port,
        header.attribute as u8,
        (header.modifier >> 16) as u8,
        (header.modifier >> 8) as u8,
        0,
        0,
    ];
    let mut random = fastrand::Rng::with_seed(u64::from_le_bytes(seed));
    let data = &mut mad[if header.class == class::SA { 56 } else { 64 }..];
    // Small values are the ones that have names.
    data.fill_with(|| {
        if random.bool() {
            random.u8(..)
        } else {
            random.u8(..) & 0x17
        }
    });
    match (header.class, header.attribute) {
        (class::SA, sa::attribute::NODE) => data[6] %= 5,
        (class::SA, sa::attribute::PORT_INFO) => data[4 + 56] = 0,
        (class::SA, _) => {}
        (class::PMA, pma::attribute::CLASS_PORT_INFO) => data[2] |= 0x80,
        (class::PMA, pma::attribute::COUNTERS) => {
            (data[1], data[20], data[21]) = (port, data[22], data[23])
        }
        (class::PMA, _) => data[1] = port,
        (_, smp::attribute::NODE_INFO) => {
            (data[2], data[3], data[28]) = (lid % 5, 2 + data[3] % 4, 0)
        }
        (_, smp::attribute::SWITCH_INFO) => data[14] = 0,
        (_, smp::attribute::PORT_INFO) => {
            (data[39], data[40], data[56]) = (data[39] % 65, data[40] % 65, 0)
        }
        _ => {}
    }
    header.method = if header.method == method::SET {
        method::GET
    } else {
        header.method
    } | method::RESPONSE;
    header.encode(mad);
    if header.class == class::SA {
        // One record, of the largest size.
        (mad[26], mad[45], envelope[30], envelope[31]) = (1, 14, 0, 56 + 112);
    }
}

/// The mock, and the attribute and data of each Set that it gets.
fn mock() -> (Preload, Receiver<Vec<u8>>) {
    let (preload, (sets, received)) = (Preload::default(), channel());
    serve(preload.sockname(), "ctl", answer_control);
    serve(preload.sockname(), "out0", move |message| {
        let mad = &message[HEADER_BYTES..];
        if mad[3] == method::SET {
            sets.send([&mad[16..18], &mad[64..]].concat()).unwrap();
        }
        answer(message);
    });
    (preload, received)
}

/// Runs each of `lines`, with `#` for each of so many LIDs, and compares what is printed and what is set.
fn compare(command: &str, tool: &str, lids: u8, lines: &[&str]) {
    let (preload, sets) = mock();
    for line in lines
        .iter()
        .flat_map(|line| (1..=lids).map(|lid| line.replace('#', &lid.to_string())))
    {
        let theirs = output_of(preload.tool(tool).args(line.split(' ')));
        let their_sets = Vec::from_iter(sets.try_iter());
        assert!(
            !theirs.is_empty() || !their_sets.is_empty(),
            "{tool} {line} does nothing to compare"
        );
        let fabric = format!("ibsim:{}", preload.sockname());
        // A retry on a loaded machine would count as a second Set.
        let ours =
            succeeds(madsweep([command, "--fabric", &fabric, "-t", "60000"]).args(line.split(' ')));
        // ibsim's preload loses a reply's last 32 bytes, and with them three extended counters.
        let lost = |text: &&str| {
            line.starts_with("-x")
                && ["VL15", "PortXmitWait", "QP1"]
                    .iter()
                    .any(|label| text.starts_with(label))
        };
        let kept =
            |text: &str| String::from_iter(text.split_inclusive('\n').filter(|text| !lost(text)));
        assert!(
            kept(&ours) == kept(&theirs),
            "{tool} {line} prints\n{theirs}\nbut we print\n{ours}"
        );
        assert_eq!(Vec::from_iter(sets.try_iter()), their_sets, "{line}");
    }
}

#[test]
#[ignore = "needs ibsim and infiniband-diags"]
fn every_sma_field() {
    compare("smp", "smpquery", 40, &["-K portinfo # 1"]);
    compare(
        "smp",
        "smpquery",
        8,
        &[
            "nodeinfo #",
            "nodedesc #",
            "pkeys # 1",
            "sl2vl # 2",
            "vlarb # 1",
        ],
    );
    compare("smp", "smpquery", 8, &["switchinfo #2"]);
}

#[test]
#[ignore = "needs ibsim and infiniband-diags"]
fn every_sa_field() {
    compare(
        "sa",
        "saquery",
        5,
        &["NR #", "PIR #", "LFTR #", "LR #", "SMIR #"],
    );
    compare("sa", "saquery", 1, &["PR", "-s"]);
}

#[test]
#[ignore = "needs ibsim and infiniband-diags"]
fn every_pma_field_and_reset() {
    compare(
        "pma",
        "perfquery",
        10,
        &[
            "# 1",
            "-x # 1",
            "-a #",
            "-x -a # 1-3",
            "-r # 1,2",
            "-R -a #",
            "-R # 2 0x10f00",
        ],
    );
    let optional = "-X -S -D -E --oprcvcounters --flowctlcounters --vloppackets --vlopdata --vlxmitflowctlerrors \
        --vlxmitcounters --swportvlcong --rcvcc --slrcvfecn --slrcvbecn --xmitcc --vlxmittimecc";
    let lines = Vec::from_iter(optional.split(' ').map(|flag| format!("{flag} -r # 2")));
    compare(
        "pma",
        "perfquery",
        1,
        &Vec::from_iter(lines.iter().map(String::as_str)),
    );
}

#[test]
fn an_extended_reset_selects_only_what_its_mask_names() {
    let (preload, sets) = mock();
    let fabric = format!("ibsim:{}", preload.sockname());
    succeeds(&mut madsweep([
        "pma", "--fabric", &fabric, "-xR", "1", "2", "0x3",
    ]));
    assert_eq!(
        sets.try_recv().unwrap()[..10],
        [0, 0x1d, 0, 2, 0, 3, 0, 0, 0, 0]
    );
}
