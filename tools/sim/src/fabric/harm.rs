//! The guard against vendor requests that would clear or change something on a real device.
//!
//! It knows the bits that a harmless request may have, and refuses to vouch for any other. It does not use
//! the codec's encoder, so that a mistake there shows here.

use std::sync::{Arc, Mutex};

use mad_codec::Mad;
use mad_codec::header::{Header, method};
use mad_codec::vendor::{self, attribute, id};

use super::Fabric;

/// Enough to tell what went wrong.
const MOST_KEPT: usize = 100;

/// Why a request of NVIDIA's vendor class may do harm, if it may.
fn harm_of(header: &Header, mad: &Mad) -> Option<String> {
    if header.method != method::GET {
        return Some(format!("method {:#04x} is not a Get", header.method));
    }
    let register = &mad[vendor::REGISTER];
    let [_, port, _, group, _, _, _, page, ..] = *register else {
        return None;
    };
    // The bits of the first eight bytes that only select what is read.
    let allowed: [u8; 8] = match (header.attribute, header.modifier as u16) {
        (attribute::CLASS_PORT_INFO | attribute::GENERAL_INFO, _) => [0; 8],
        (attribute::REGISTER, id::PPCNT) if port == 255 || group & 0x3f == 63 => {
            return Some("PPCNT of all ports or all groups is only for clearing".to_owned());
        }
        (attribute::REGISTER, id::PPCNT) => [0, 0xff, 0, 0x3f, 0, 0, 0, 0],
        (attribute::REGISTER, id::PDDR) if page == 9 => {
            return Some("PDDR's page 9 clears the module's latched flags".to_owned());
        }
        (attribute::REGISTER, id::PDDR) => [0, 0xff, 0, 0, 0x20, 0, 0, 0xff],
        (attribute::REGISTER, id::PLIB | id::PMLP | id::PPHCR) => [0, 0xff, 0, 0, 0, 0, 0, 0],
        (attribute::REGISTER, id::MTMP) => [0, 0, 0x0f, 0xff, 0, 0, 0, 0],
        (attribute::REGISTER, id::MFSM) => [0x0f, 0, 0, 0, 0, 0, 0, 0],
        (attribute::REGISTER, id::PCAM | id::MFCR | id::FORE | id::MSGI) => [0; 8],
        (attribute::REGISTER, other) => {
            return Some(format!(
                "register {other:#06x} is not known to be safe to read"
            ));
        }
        (other, _) => {
            return Some(format!(
                "attribute {other:#06x} is not known to be safe to read"
            ));
        }
    };
    let masks = allowed.into_iter().chain(std::iter::repeat(0));
    let stray = register
        .iter()
        .zip(masks)
        .position(|(byte, mask)| byte & !mask != 0)?;
    Some(format!(
        "a Get of {:#06x} has {:#04x} in byte {stray}, which may clear or change something",
        header.modifier, register[stray]
    ))
}

#[derive(Default)]
pub(super) struct Guard {
    harm: Vec<String>,
    recording: Option<Arc<Mutex<Vec<Mad>>>>,
}

impl Guard {
    pub fn check(&mut self, header: &Header, mad: &Mad) {
        if self.harm.len() < MOST_KEPT {
            self.harm.extend(harm_of(header, mad));
        }
        if let Some(mut requests) = self.recording.as_ref().and_then(|each| each.lock().ok()) {
            requests.push(*mad);
        }
    }
}

impl Fabric {
    /// The first requests of the vendor class that could have cleared or changed something.
    pub fn harm(&self) -> &[String] {
        &self.guard.harm
    }

    /// Keeps every request of the vendor class from now on, where another thread can read them.
    pub fn record_vendor_requests(&mut self) -> Arc<Mutex<Vec<Mad>>> {
        Arc::clone(self.guard.recording.get_or_insert_default())
    }
}

#[cfg(test)]
mod tests {
    use mad_codec::vendor::Register;

    use super::*;

    fn harm(register: Register, edit: impl Fn(&mut Mad)) -> Option<String> {
        let mut mad = [0; 256];
        register.encode_get(&mut mad, 3, 0x1234);
        edit(&mut mad);
        harm_of(&Header::decode(&mad).unwrap(), &mad)
    }

    #[test]
    fn the_codecs_requests_pass_and_each_known_trap_is_caught() {
        for register in Register::ALL {
            assert_eq!(harm(register, |_| {}), None, "{register:?}");
        }
        let traps = [
            ("a Set", Register::Statistics, 3, 2),
            ("clearing a group", Register::Statistics, 36 + 4, 0x80),
            ("flags for counts", Register::Statistics, 36 + 4, 0x20),
            ("all ports", Register::Statistics, 36 + 1, 255),
            ("all groups", Register::Statistics, 36 + 3, 63),
            ("resetting the peak", Register::Temperature, 36 + 8, 0x40),
            ("writing the bins", Register::HistogramBins, 36 + 3, 1),
            ("latched flags", Register::Module, 36 + 7, 9),
            ("a module's memory", Register::Temperature, 23, 0x14),
            ("the chip's memory", Register::Temperature, 17, 0x50),
            ("a reply sent back", Register::Module, 200, 1),
        ];
        for (trap, register, at, byte) in traps {
            assert!(harm(register, |mad| mad[at] = byte).is_some(), "{trap}");
        }
    }
}
