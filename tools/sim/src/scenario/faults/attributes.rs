//! The attributes that a `refuse` fault can name.

use mad_codec::header::class;
use mad_codec::{opa, pma, smp, vendor};
use toml::Spanned;

use crate::scenario::values::Flaw;

/// Each attribute's name, its management class and its id.
const ATTRIBUTES: [(&str, u8, u16); 20] = [
    (
        "NodeDescription",
        class::SMP_LID_ROUTED,
        smp::attribute::NODE_DESCRIPTION,
    ),
    ("NodeInfo", class::SMP_LID_ROUTED, smp::attribute::NODE_INFO),
    (
        "SwitchInfo",
        class::SMP_LID_ROUTED,
        smp::attribute::SWITCH_INFO,
    ),
    ("PortInfo", class::SMP_LID_ROUTED, smp::attribute::PORT_INFO),
    (
        "P_KeyTable",
        class::SMP_LID_ROUTED,
        smp::attribute::PKEY_TABLE,
    ),
    ("SMInfo", class::SMP_LID_ROUTED, smp::attribute::SM_INFO),
    (
        "ExtendedPortInfo",
        class::SMP_LID_ROUTED,
        smp::attribute::MELLANOX_PORT_INFO,
    ),
    ("ClassPortInfo", class::PMA, pma::attribute::CLASS_PORT_INFO),
    (
        "PortSamplesControl",
        class::PMA,
        pma::attribute::SAMPLES_CONTROL,
    ),
    ("PortCounters", class::PMA, pma::attribute::COUNTERS),
    (
        "PortCountersExtended",
        class::PMA,
        pma::attribute::COUNTERS_EXTENDED,
    ),
    (
        "PortXmitDiscardDetails",
        class::PMA,
        pma::attribute::XMIT_DISCARD_DETAILS,
    ),
    (
        "PortInfoExtended",
        class::SMP_LID_ROUTED,
        smp::attribute::PORT_INFO_EXTENDED,
    ),
    (
        "PortExtendedSpeedsCounters",
        class::PMA,
        pma::attribute::EXTENDED_SPEEDS_COUNTERS,
    ),
    (
        "GeneralInfo",
        class::NVIDIA,
        vendor::attribute::GENERAL_INFO,
    ),
    ("AccessRegister", class::NVIDIA, vendor::attribute::REGISTER),
    ("PortStatus", class::PMA, opa::pma::attribute::PORT_STATUS),
    (
        "ClearPortStatus",
        class::PMA,
        opa::pma::attribute::CLEAR_PORT_STATUS,
    ),
    (
        "DataPortCounters",
        class::PMA,
        opa::pma::attribute::DATA_PORT_COUNTERS,
    ),
    (
        "ErrorPortCounters",
        class::PMA,
        opa::pma::attribute::ERROR_PORT_COUNTERS,
    ),
];

/// The management class and the id of the attribute with this name.
pub(super) fn attribute(name: Spanned<String>) -> Result<(u8, u16), Flaw> {
    let known = ATTRIBUTES
        .iter()
        .find(|(known, ..)| known.eq_ignore_ascii_case(name.get_ref()));
    known
        .map(|&(_, class, attribute)| (class, attribute))
        .ok_or_else(|| {
            let names = ATTRIBUTES.map(|(name, ..)| name).join(", ");
            Flaw(
                name.span(),
                format!(
                    "no attribute is called {:?}; choose from {names}",
                    name.get_ref()
                ),
            )
        })
}
