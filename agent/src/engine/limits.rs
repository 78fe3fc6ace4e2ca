//! How hard the engine may press the fabric.

use crate::transport::{self, Capacity};
use crate::{MILLISECOND, Nanos};

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The PMA and SA requests that may be outstanding at once.
    pub window: usize,
    /// The SMPs that may be outstanding at once.
    pub smp_window: usize,
    /// A device answers one MAD at a time, from a short queue.
    pub per_target: u8,
    pub timeout: Nanos,
    pub attempts: u8,
    /// MADs a second, over both queue pairs.
    pub max_rate: Option<u32>,
}

impl Limits {
    pub const MAX_WINDOW: usize = transport::MAX_WINDOW;
    pub const MAX_SMP_WINDOW: usize = 256;
}

impl From<&Limits> for Capacity {
    fn from(limits: &Limits) -> Capacity {
        Capacity {
            window: limits.window,
            timeout: limits.timeout,
        }
    }
}

impl Default for Limits {
    fn default() -> Limits {
        Limits {
            window: 256,
            smp_window: 8,
            per_target: 4,
            timeout: 200 * MILLISECOND,
            attempts: 4,
            max_rate: None,
        }
    }
}
