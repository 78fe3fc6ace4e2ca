//! saquery's command line.

use std::net::Ipv6Addr;

use crate::commands::smp::flags::{self, Common};

const LACKING: &str = "g/g m/m c/c S/S I/I mlid gid mgid Q/qos_class M/mtu R/rate pkt_lifetime \
                       q/qkey T/tclass F/flow_label H/hop_limit scope J/join_state X/proxy_join service_id";

/// The records of saquery's that we lack, by their long and short names.
pub const LACKING_RECORDS: &str = "ClassPortInfo CPI SL2VLTableRecord SL2VL PKeyTableRecord PKTR \
     VLArbitrationTableRecord VLAR InformInfoRecord IIR ServiceRecord SR MCMemberRecord MCMR MFTRecord MFTR \
     GUIDInfoRecord GIR SwitchInfoRecord SWIR";

#[derive(clap::Args)]
#[command(args_override_self = true, args = flags::lacking("saquery", LACKING))]
pub struct Args {
    /// A record and what to match, or a node's name or LID
    ///
    /// NodeRecord (NR) [LID], the default; PortInfoRecord (PIR) [LID/PORT/OPTIONS]; LFTRecord (LFTR)
    /// [LID/BLOCK]; LinkRecord (LR) [LID/PORT] [LID/PORT]; SMInfoRecord (SMIR) [LID]; PathRecord (PR).
    /// A node's name can stand for a LID, and a part that is left out matches anything.
    #[arg(value_name = "QUERY", num_args = 0..=3)]
    pub words: Vec<String>,
    /// NodeRecords: all, or every one with this name
    #[arg(short = 'N', alias = "N")]
    pub nodes: bool,
    /// The LIDs of the nodes with this name
    #[arg(short = 'L', alias = "L", group = "what")]
    pub lids: bool,
    /// The first LID of the nodes with this name
    #[arg(short = 'l', alias = "l", group = "what")]
    pub first_lid: bool,
    /// The port GUIDs of the nodes with this name
    #[arg(short = 'G', alias = "G", group = "what")]
    pub guids: bool,
    /// The name of the node with this LID
    #[arg(short = 'O', alias = "O", group = "what")]
    pub name_of_lid: bool,
    /// The name of the node with this port GUID
    #[arg(short = 'U', alias = "U", group = "what")]
    pub name_of_guid: bool,
    /// The LID and name of every adapter
    #[arg(short = 'D', long, group = "what")]
    pub list: bool,
    /// The ports that have an SM, and those that cannot
    #[arg(short = 's', alias = "s", group = "what")]
    pub sms: bool,
    /// LinkRecords
    #[arg(short = 'x', alias = "x", group = "what")]
    pub links: bool,
    /// PathRecords
    #[arg(short = 'p', alias = "p", group = "what")]
    pub paths: bool,
    /// The SM_Key to send
    #[arg(long, value_name = "KEY", value_parser = flags::KEY)]
    pub smkey: Option<u64>,
    /// Show M_Keys
    #[arg(short = 'K', long = "show_keys")]
    pub show_keys: bool,
    #[command(flatten)]
    pub common: Common,
    #[command(flatten)]
    pub path: PathArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "PathRecord")]
pub struct PathArgs {
    /// The paths between two LIDs or names
    #[arg(long, value_name = "SRC:DST")]
    pub src_to_dst: Option<String>,
    /// The paths between two GIDs
    #[arg(long, value_name = "SGID-DGID", value_parser = two_gids)]
    pub sgid_to_dgid: Option<(Ipv6Addr, Ipv6Addr)>,
    /// The source's LID
    #[arg(long, value_name = "LID")]
    pub slid: Option<String>,
    /// The destination's LID
    #[arg(long, value_name = "LID")]
    pub dlid: Option<String>,
    /// The source's GID
    #[arg(long, value_name = "GID")]
    pub sgid: Option<Ipv6Addr>,
    /// The destination's GID
    #[arg(long, value_name = "GID")]
    pub dgid: Option<Ipv6Addr>,
    /// 1 for reversible paths only
    #[arg(short, long, value_name = "0|1")]
    pub reversible: Option<String>,
    /// The most paths for each pair
    #[arg(short, long = "numb_path", value_name = "N")]
    pub numb_path: Option<String>,
    /// The partition
    #[arg(long, value_name = "KEY")]
    pub pkey: Option<String>,
    /// The service level
    #[arg(long)]
    pub sl: Option<String>,
}

fn two_gids(text: &str) -> Result<(Ipv6Addr, Ipv6Addr), &'static str> {
    let gids = text
        .split_once('-')
        .and_then(|(from, to)| Some((from.parse().ok()?, to.parse().ok()?)));
    gids.ok_or("write two GIDs, as in fe80::2:c903:0:11-fe80::2:c903:0:21")
}
