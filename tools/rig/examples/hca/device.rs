//! `/dev/testhca`, whose records `guest/testhca/testhca.h` describes.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, Read, Write};
use std::time::Duration;

use mad_codec::field::Wire;
use mad_codec::header::Header;
use mad_codec::link::Technology;
use mad_codec::smp::capability;
use mad_codec::umad::{Address, GSI_QKEY};
use mad_codec::{Guid, Lid};
use sim::Fabric;
use zerocopy::{FromBytes, Immutable, IntoBytes};

const WIRE: u16 = 0;
const LOCAL: u16 = 1;
const PLUG: u16 = 2;
const PORT: u16 = 3;
const CAPABILITIES: u16 = 4;

#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Record {
    kind: u16,
    length: u16,
    lid: u32,
    qp: u32,
    pkey_index: u16,
    sl: u8,
    reserved: u8,
    /// Big-endian.
    guid: u64,
    near_qp: u32,
    padding: u32,
}

#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct Identity {
    /// The node's, the system's and the port's, big-endian.
    guids: [u64; 3],
    pkeys: [u16; 3],
    omni_path: u16,
}

#[derive(PartialEq, IntoBytes, Immutable)]
#[repr(C)]
struct PortStatus {
    lid: u32,
    sm_lid: u32,
    state: u8,
    physical_state: u8,
    lmc: u8,
    sm_sl: u8,
}

/// The adapter at the fabric's local port. Dropping it pulls it out.
pub struct Device {
    pub file: File,
    input: Vec<u8>,
    output: Vec<u8>,
    /// What the kernel was last told.
    status: Option<PortStatus>,
    /// The GUID in the GRH of the last request to each LID and class. A reply comes from that GID.
    pub gids: BTreeMap<(u32, u8), Guid>,
    /// The queue pair of each outstanding request that a program sent by itself, by transaction id.
    askers: HashMap<[u8; 8], u32>,
    /// The requests that programs have sent by themselves.
    pub verbs_mads: u64,
    /// Devices with an odd LID answer QP1, whoever asks.
    pub odd_lids_answer_qp1: bool,
}

fn transaction(mad: &[u8]) -> [u8; 8] {
    mad[8..16].try_into().expect("the range has eight bytes")
}

impl Device {
    pub fn plug(fabric: &Fabric) -> io::Result<Device> {
        let file = File::options()
            .read(true)
            .write(true)
            .open("/dev/testhca")?;
        let mut device = Device {
            file,
            input: vec![0; 1 << 16],
            output: Vec::new(),
            status: None,
            gids: BTreeMap::new(),
            askers: HashMap::new(),
            verbs_mads: 0,
            odd_lids_answer_qp1: false,
        };
        let node = fabric.node_info(fabric.local());
        let guids = [node.guid, node.system_guid, node.port_guid].map(|guid| guid.0.to_be());
        let omni_path = u16::from(fabric.technology() == Technology::OmniPath);
        let identity = Identity {
            guids,
            pkeys: fabric.technology().usual_pkeys(),
            omni_path,
        };
        append(
            &mut device.output,
            Record {
                kind: PLUG,
                ..Record::default()
            },
            identity.as_bytes(),
        );
        Ok(device)
    }

    /// Passes on what the kernel has sent, and then what the fabric has for it.
    pub fn exchange(&mut self, fabric: &mut Fabric, now: Duration) -> io::Result<()> {
        let here = fabric.local();
        let count = self.file.read(&mut self.input)?;
        let mut rest = &self.input[..count];
        while let Ok((record, after)) = Record::read_from_prefix(rest) {
            let payload;
            (payload, rest) = after.split_at(record.length.into());
            match record.kind {
                WIRE => {
                    let Record {
                        lid,
                        qp,
                        sl,
                        pkey_index,
                        ..
                    } = record;
                    if let Some(header) =
                        Header::decode(payload).filter(|header| !header.is_response())
                    {
                        self.gids
                            .insert((lid, header.class), Guid(u64::from_be(record.guid)));
                    }
                    if record.near_qp != 0 {
                        self.verbs_mads += 1;
                        if !self.odd_lids_answer_qp1 || lid % 2 == 0 {
                            self.askers.insert(transaction(payload), record.near_qp);
                        }
                    }
                    fabric.submit(
                        now,
                        here,
                        Address {
                            lid: Lid(lid),
                            qp,
                            qkey: GSI_QKEY,
                            sl,
                            pkey_index,
                        },
                        payload,
                    );
                }
                LOCAL => {
                    let answer = fabric.ask_own(now, here, payload);
                    append(&mut self.output, record, &answer.unwrap_or_default());
                }
                CAPABILITIES => {
                    let set = u32::read_from_bytes(payload).unwrap_or_default();
                    fabric.host_sm(here, set & capability::IS_SM != 0);
                }
                other => unreachable!("the module sends no record of kind {other}"),
            }
        }
        fabric.deliver(now, |reply| {
            let response = Header::decode(reply.mad).filter(|header| header.is_response());
            let source = response.and_then(|header| self.gids.get(&(reply.source.0, header.class)));
            let guid = source.map_or(0, |guid| guid.0.to_be());
            let record = Record {
                kind: WIRE,
                lid: reply.source.0,
                qp: reply.qp,
                guid,
                near_qp: self.askers.remove(&transaction(reply.mad)).unwrap_or(0),
                ..Record::default()
            };
            append(&mut self.output, record, reply.mad);
        });
        self.report_port(fabric);
        self.file.write_all(&self.output)?;
        self.output.clear();
        Ok(())
    }

    fn report_port(&mut self, fabric: &Fabric) {
        let port = fabric.port_info(fabric.local());
        let status = PortStatus {
            lid: port.lid.0,
            sm_lid: port.sm_lid.0,
            state: port.state.to_wire() as u8,
            physical_state: port.physical_state,
            lmc: port.lmc,
            sm_sl: port.sm_sl,
        };
        if self.status.as_ref() != Some(&status) {
            append(
                &mut self.output,
                Record {
                    kind: PORT,
                    ..Record::default()
                },
                status.as_bytes(),
            );
            self.status = Some(status);
        }
    }
}

fn append(output: &mut Vec<u8>, record: Record, payload: &[u8]) {
    output.extend_from_slice(
        Record {
            length: payload.len() as u16,
            ..record
        }
        .as_bytes(),
    );
    output.extend_from_slice(payload);
}
