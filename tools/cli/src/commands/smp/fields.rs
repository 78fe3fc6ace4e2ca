//! The fields of the subnet management attributes, with the labels and words that scripts expect.

use super::dump::Style::{self, *};
use super::dump::{Choices, Layout, Line, line};

pub const NODE_TYPES: &[&str] = &["", "Channel Adapter", "Switch", "Router"];

pub const NODE_INFO: &[Line] = &[
    line("BaseVers", 0, 0, 8, Decimal),
    line("ClassVers", 1, 0, 8, Decimal),
    line("NodeType", 2, 0, 8, Code(NODE_TYPES, "?({})?")),
    line("NumPorts", 3, 0, 8, Decimal),
    line("SystemGuid", 4, 0, 64, Hex),
    line("Guid", 12, 0, 64, Hex),
    line("PortGuid", 20, 0, 64, Hex),
    line("PartCap", 28, 0, 16, Decimal),
    line("DevId", 30, 0, 16, Hex),
    line("Revision", 32, 0, 32, Hex),
    line("LocalPort", 36, 0, 8, Decimal),
    line("VendorId", 37, 0, 24, Hex),
];

pub const PORT_INFO_EXTENDED: &[Line] = &[
    line("CapMask", 0, 0, 32, Hex),
    line("FECModeActive", 4, 0, 16, Decimal),
    line("FDRFECModeSupported", 6, 0, 16, Hex),
    line("FDRFECModeEnabled", 8, 0, 16, Hex),
    line("EDRFECModeSupported", 10, 0, 16, Hex),
    line("EDRFECModeEnabled", 12, 0, 16, Hex),
    line("HDRFECModeSupported", 14, 0, 16, Hex),
    line("HDRFECModeEnabled", 16, 0, 16, Hex),
    line("NDRFECModeSupported", 18, 0, 16, Hex),
    line("NDRFECModeEnabled", 20, 0, 16, Hex),
];

pub const SWITCH_INFO: &[Line] = &[
    line("LinearFdbCap", 0, 0, 16, Decimal),
    line("RandomFdbCap", 2, 0, 16, Decimal),
    line("McastFdbCap", 4, 0, 16, Decimal),
    line("LinearFdbTop", 6, 0, 16, Decimal),
    line("DefPort", 8, 0, 8, Decimal),
    line("DefMcastPrimPort", 9, 0, 8, Decimal),
    line("DefMcastNotPrimPort", 10, 0, 8, Decimal),
    line("LifeTime", 11, 0, 5, Decimal),
    line("StateChange", 11, 5, 1, Decimal),
    line("OptSLtoVLMapping", 11, 6, 2, Decimal),
    line("LidsPerPort", 12, 0, 16, Decimal),
    line("PartEnforceCap", 14, 0, 16, Decimal),
    line("InboundPartEnf", 16, 0, 1, Decimal),
    line("OutboundPartEnf", 16, 1, 1, Decimal),
    line("FilterRawInbound", 16, 2, 1, Decimal),
    line("FilterRawOutbound", 16, 3, 1, Decimal),
    line("EnhancedPort0", 16, 4, 1, Decimal),
    line("MulticastFDBTop", 18, 0, 16, Hex),
];

const fn code(names: &'static [&'static str]) -> Style {
    Code(names, "?({})")
}

const WIDTHS: &[&str] = &["1X", "4X", "8X", "12X", "2X"];
const SPEEDS: &[&str] = &["2.5 Gbps", "5.0 Gbps", "10.0 Gbps"];
const EXT_SPEEDS: &[&str] = &[
    "14.0625 Gbps",
    "25.78125 Gbps",
    "53.125 Gbps",
    "106.25 Gbps",
];
const EXT2_SPEEDS: &[&str] = &["212.5 Gbps"];
const ENABLED_WIDTHS: Choices = Choices {
    names: WIDTHS,
    special: &[],
    standard: &[],
};
const SUPPORTED_WIDTHS: Choices = Choices {
    standard: &[1, 3, 7, 11, 15, 17, 19, 23, 27, 31],
    ..ENABLED_WIDTHS
};
const ANY_SPEEDS: Choices = Choices {
    names: SPEEDS,
    special: &[],
    standard: &[1, 3, 5, 7],
};
const ANY_EXT_SPEEDS: Choices = Choices {
    names: EXT_SPEEDS,
    special: &[(0, "0"), (30, "Extended link speeds disabled")],
    standard: &[],
};
const ANY_EXT2_SPEEDS: Choices = Choices {
    names: EXT2_SPEEDS,
    special: &[(0, "0")],
    standard: &[],
};
const MTU: Style = code(&["", "256", "512", "1024", "2048", "4096"]);

#[rustfmt::skip]
const PHYSICAL_STATES: &[&str] = &[
    "NoChange", "Sleep", "Polling", "Disabled", "PortConfigurationTraining", "LinkUp", "LinkErrorRecovery",
    "PhyTest",
];

/// Bit 16 is spelt as infiniband-diags spell it.
#[rustfmt::skip]
const CAPABILITIES: &[&str] = &[
    "", "IsSM", "IsNoticeSupported", "IsTrapSupported", "IsOptionalIPDSupported",
    "IsAutomaticMigrationSupported", "IsSLMappingSupported", "IsMKeyNVRAM", "IsPKeyNVRAM",
    "IsLedInfoSupported", "IsSMdisabled", "IsSystemImageGUIDsupported",
    "IsPkeySwitchExternalPortTrapSupported", "", "IsExtendedSpeedsSupported", "IsCapabilityMask2Supported",
    "IsCommunicatonManagementSupported", "IsSNMPTunnelingSupported", "IsReinitSupported",
    "IsDeviceManagementSupported", "IsVendorClassSupported", "IsDRNoticeSupported",
    "IsCapabilityMaskNoticeSupported", "IsBootManagementSupported", "IsLinkRoundTripLatencySupported",
    "IsClientRegistrationSupported", "IsOtherLocalChangesNoticeSupported",
    "IsLinkSpeedWidthPairsTableSupported", "IsVendorSpecificMadsTableSupported",
    "IsMcastPkeyTrapSuppressionSupported", "IsMulticastFDBTopSupported", "IsHierarchyInfoSupported",
];

#[rustfmt::skip]
const CAPABILITIES2: &[&str] = &[
    "IsSetNodeDescriptionSupported", "IsPortInfoExtendedSupported", "IsVirtualizationSupported",
    "IsSwitchPortStateTableSupported", "IsLinkWidth2xSupported", "IsLinkSpeedHDRSupported",
    "IsMKeyProtectBitsExtSupported", "IsEnhancedTrap128Supported", "IsPartitionTopSupported",
    "IsEnhancedQoSArbiterSupported", "IsLinkSpeedNDRSupported",
];

pub const PORT_INFO: &[Line] = &[
    line("Mkey", 0, 0, 64, Secret),
    line("GidPrefix", 8, 0, 64, Hex),
    line("Lid", 16, 0, 16, Decimal),
    line("SMLid", 18, 0, 16, Decimal),
    line("CapMask", 20, 0, 32, Flags(CAPABILITIES)),
    line("DiagCode", 24, 0, 16, Hex),
    line("MkeyLeasePeriod", 26, 0, 16, Decimal),
    line("LocalPort", 28, 0, 8, Decimal),
    line("LinkWidthEnabled", 29, 0, 8, AnyOf(&ENABLED_WIDTHS)),
    line("LinkWidthSupported", 30, 0, 8, AnyOf(&SUPPORTED_WIDTHS)),
    line("LinkWidthActive", 31, 0, 8, OneOf(WIDTHS, "undefined (0)")),
    line("LinkSpeedSupported", 32, 0, 4, AnyOf(&ANY_SPEEDS)),
    line(
        "LinkState",
        32,
        4,
        4,
        code(&["NoChange", "Down", "Initialize", "Armed", "Active"]),
    ),
    line("PhysLinkState", 33, 0, 4, code(PHYSICAL_STATES)),
    line(
        "LinkDownDefState",
        33,
        4,
        4,
        code(&["NoChange", "Sleep", "Polling"]),
    ),
    line("ProtectBits", 34, 0, 2, Decimal),
    line("LMC", 34, 5, 3, Decimal),
    line("LinkSpeedActive", 35, 0, 4, OneOf(SPEEDS, "Extended speed")),
    line("LinkSpeedEnabled", 35, 4, 4, AnyOf(&ANY_SPEEDS)),
    line("NeighborMTU", 36, 0, 4, MTU),
    line("SMSL", 36, 4, 4, Decimal),
    line(
        "VLCap",
        37,
        0,
        4,
        code(&["", "VL0", "VL0-1", "VL0-3", "VL0-7", "VL0-14"]),
    ),
    line("InitType", 37, 4, 4, Hex),
    line("VLHighLimit", 38, 0, 8, Decimal),
    line("VLArbHighCap", 39, 0, 8, Decimal),
    line("VLArbLowCap", 40, 0, 8, Decimal),
    line("InitReply", 41, 0, 4, Hex),
    line("MtuCap", 41, 4, 4, MTU),
    line("VLStallCount", 42, 0, 3, Decimal),
    line("HoqLife", 42, 3, 5, Decimal),
    line(
        "OperVLs",
        43,
        0,
        4,
        code(&["No change", "VL0", "VL0-1", "VL0-3", "VL0-7", "VL0-14"]),
    ),
    line("PartEnforceInb", 43, 4, 1, Decimal),
    line("PartEnforceOutb", 43, 5, 1, Decimal),
    line("FilterRawInb", 43, 6, 1, Decimal),
    line("FilterRawOutb", 43, 7, 1, Decimal),
    line("MkeyViolations", 44, 0, 16, Decimal),
    line("PkeyViolations", 46, 0, 16, Decimal),
    line("QkeyViolations", 48, 0, 16, Decimal),
    line("GuidCap", 50, 0, 8, Decimal),
    line("ClientReregister", 51, 0, 1, Decimal),
    line("McastPkeyTrapSuppressionEnabled", 51, 1, 2, Decimal),
    line("SubnetTimeout", 51, 3, 5, Decimal),
    line("RespTimeVal", 52, 3, 5, Decimal),
    line("LocalPhysErr", 53, 0, 4, Decimal),
    line("OverrunErr", 53, 4, 4, Decimal),
    line("MaxCreditHint", 54, 0, 16, Decimal),
    line("RoundTrip", 57, 0, 24, Decimal),
    line("CapabilityMask2", 60, 0, 16, Flags(CAPABILITIES2)),
    line(
        "LinkSpeedExtActive",
        62,
        0,
        4,
        OneOf(EXT_SPEEDS, "No Extended Speed"),
    ),
    line("LinkSpeedExtSupported", 62, 4, 4, AnyOf(&ANY_EXT_SPEEDS)),
    line("LinkSpeedExtEnabled", 63, 3, 5, AnyOf(&ANY_EXT_SPEEDS)),
    line(
        "LinkSpeedExtActive2",
        56,
        1,
        2,
        OneOf(EXT2_SPEEDS, "No Extended Speed 2"),
    ),
    line("LinkSpeedExtSupported2", 56, 3, 2, AnyOf(&ANY_EXT2_SPEEDS)),
    line("LinkSpeedExtEnabled2", 56, 5, 3, AnyOf(&ANY_EXT2_SPEEDS)),
];

/// PortInfo's last three lines are XDR's, which infiniband-diags 44 lack. As text they appear only for a
/// port that has something in them, since its speed would otherwise read as NDR.
pub fn without_idle_xdr<'a>(layout: Layout<'a>, data: &[u8]) -> Layout<'a> {
    let (older, xdr) = layout.lines.split_at(layout.lines.len() - 3);
    let data = data.get(layout.start..).unwrap_or_default();
    if xdr.iter().all(|line| line.field().get(data) == 0) {
        Layout {
            lines: older,
            ..layout
        }
    } else {
        layout
    }
}
