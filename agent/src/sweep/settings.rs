//! What the user can choose about sweeping.

use mad_codec::link::Technology;

use crate::discovery::Keys;
use crate::engine::Limits;
use crate::transport::{Endpoint, Io};
use crate::{Nanos, SECOND};

/// What Omni-Path's fabric manager keeps outstanding: SMPs in all, and requests to one device.
pub const OMNI_PATH_SMP_WINDOW: usize = 3;
const OMNI_PATH_PER_TARGET: u8 = 2;

#[derive(Clone)]
pub struct Settings {
    pub limits: Limits,
    /// Stands in for the SMP window of `limits` on Omni-Path.
    pub omni_path_smp_window: usize,
    pub interval: Nanos,
    /// SMPs a second, after the first discovery.
    pub smp_rate: u32,
    pub keys: Keys,
    /// Where to ask the SA for the topology, instead of sending SMPs.
    pub sa: Option<(Endpoint, Option<Io>)>,
    pub skip_adapters: bool,
    pub clear_saturating: bool,
    /// Also read each virtual lane's counters. Only Omni-Path has them.
    pub vl_counters: bool,
    /// PortSamplesControl's Tick, for devices that do not give it.
    pub wait_tick: Option<u8>,
}

impl Default for Settings {
    fn default() -> Settings {
        Settings {
            limits: Limits::default(),
            omni_path_smp_window: OMNI_PATH_SMP_WINDOW,
            interval: 10 * SECOND,
            smp_rate: 500,
            keys: Keys::default(),
            sa: None,
            skip_adapters: false,
            clear_saturating: false,
            vl_counters: false,
            wait_tick: None,
        }
    }
}

impl Settings {
    pub(super) fn smps_per_interval(&self) -> usize {
        (self.interval.saturating_mul(self.smp_rate.into()) / SECOND) as usize
    }

    pub(super) fn limits_on(&self, technology: Technology) -> Limits {
        match technology {
            Technology::InfiniBand => self.limits,
            Technology::OmniPath => Limits {
                smp_window: self.omni_path_smp_window,
                per_target: self.limits.per_target.min(OMNI_PATH_PER_TARGET),
                ..self.limits
            },
        }
    }
}
