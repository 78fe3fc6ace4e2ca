//! The M_Keys that protected nodes want in an SMP.

use std::collections::HashMap;

use mad_codec::Guid;

use super::map::Own;

/// Each wrong key costs a timeout and counts as a violation, so few are tried on a stranger.
const MAX_GUESSES: usize = 3;

#[derive(Clone, Default)]
pub struct Keys {
    by_port: HashMap<Guid, u64>,
    /// For a port whose GUID is not known yet, the likeliest first.
    guesses: Vec<u64>,
}

impl Keys {
    /// A key for the whole subnet, and keys by port GUID as OpenSM's `guid2mkey` has them.
    pub fn new(subnet: Option<u64>, by_port: HashMap<Guid, u64>) -> Keys {
        let mut uses: HashMap<u64, usize> = HashMap::new();
        by_port.values().for_each(|&key| *uses.entry(key).or_default() += 1);
        uses.extend(subnet.map(|key| (key, usize::MAX)));
        let mut guesses: Vec<u64> = uses.keys().copied().collect();
        guesses.sort_by_key(|key| (std::cmp::Reverse(uses[key]), *key));
        guesses.truncate(MAX_GUESSES);
        Keys { by_port, guesses }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.guesses.is_empty()
    }

    /// The key to send on try `guess`, from 0, to the port that is expected; `None` when none is left.
    /// The one that it took last comes first.
    pub(super) fn pick(&self, port: Option<&Own>, guess: u8) -> Option<u64> {
        if let Some(&key) = port.and_then(|own| self.by_port.get(&own.guid)) {
            return (guess == 0).then_some(key);
        }
        let first = port.and_then(|own| self.guesses.iter().position(|&key| key == own.key)).unwrap_or(0);
        let mut turned = self.guesses.iter().cycle().skip(first).take(self.guesses.len());
        turned.nth(guess.into()).copied().or((guess == 0).then_some(0))
    }
}
