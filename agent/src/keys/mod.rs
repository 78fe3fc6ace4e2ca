//! The keys that a protected subnet wants: an M_Key in each SMP, the SA's key in its queries, and a
//! VS_Key in each request of NVIDIA's vendor class.
//!
//! A port wants its M_Key before it says who it is. OpenSM's cache tells who is at the end of each
//! cable, so a directed route can be traced through its files, from the local port's GUID to the key.
//! Keys are secrets, so no type that holds one can be printed.

pub mod cache;

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::{Arc, PoisonError, RwLock};

use mad_codec::smp::Path;
use mad_codec::{Guid, Lid};

/// Each wrong key costs a timeout and counts as a violation, so few are tried on an unknown port.
const MAX_GUESSES: usize = 3;

/// What the user has given.
#[derive(Clone, Default)]
pub struct Given {
    /// The M_Key of every port that `by_port` lacks.
    pub subnet: Option<u64>,
    pub by_port: HashMap<Guid, u64>,
    pub neighbors: Option<cache::Neighbors>,
    /// The port that has each LID, for SMPs that are routed by LID.
    pub lids: HashMap<Lid, Guid>,
    pub sa: Option<u64>,
    /// The VS_Key of every port that `vs_by_port` lacks.
    pub vs: Option<u64>,
    pub vs_by_port: HashMap<Guid, u64>,
}

#[derive(Default)]
struct KeyTable {
    given: Given,
    /// The keys to try on a port whose key is not known, the likeliest first.
    guesses: Vec<u64>,
}

/// Clones share their keys, so that a reload reaches all who use them.
#[derive(Clone, Default)]
pub struct Keys(Arc<RwLock<Arc<KeyTable>>>);

/// The port that a directed SMP is for.
#[derive(Clone, Copy)]
pub struct Recipient {
    /// The port that the route starts from.
    pub local: Option<Guid>,
    pub path: Path,
    /// The port that last answered at the end of this route, and the key that it accepted.
    pub last: Option<(Guid, u64)>,
}

impl KeyTable {
    fn new(given: Given) -> KeyTable {
        let mut uses: HashMap<u64, usize> = HashMap::new();
        for &key in given.by_port.values() {
            *uses.entry(key).or_default() += 1;
        }
        let mut guesses: Vec<u64> = uses
            .keys()
            .copied()
            .filter(|&key| Some(key) != given.subnet)
            .collect();
        guesses.sort_by_key(|key| (Reverse(uses[key]), *key));
        let mut most = MAX_GUESSES;
        if given.neighbors.is_some() {
            // The cache names every port that has a key. One that it lacks is new, and is about to get
            // the subnet's key, if there is such a thing, or else one that nobody can guess.
            guesses.retain(|key| uses[key] > 1 && 2 * uses[key] > given.by_port.len());
            most = 1;
        }
        let guesses = given.subnet.into_iter().chain(guesses).take(most).collect();
        KeyTable { given, guesses }
    }

    /// The port at the end of the route, according to OpenSM's `neighbors` file.
    fn follow(&self, to: &Recipient) -> Option<Guid> {
        let mut guid = to.local?;
        for &port in to.path.ports() {
            guid = *self.given.neighbors.as_ref()?.get(&(guid, port))?;
        }
        Some(guid)
    }

    fn pick(&self, guid: Option<Guid>, last_key: Option<u64>, attempt: usize) -> Option<u64> {
        if let Some(&key) = guid.and_then(|guid| self.given.by_port.get(&guid)) {
            return (attempt == 0).then_some(key);
        }
        if self.guesses.is_empty() {
            return (attempt == 0 && self.given.by_port.is_empty()).then_some(0);
        }
        let first = self
            .guesses
            .iter()
            .position(|&key| Some(key) == last_key)
            .unwrap_or(0);
        (attempt < self.guesses.len()).then(|| self.guesses[(first + attempt) % self.guesses.len()])
    }
}

impl From<Given> for Keys {
    fn from(given: Given) -> Keys {
        Keys(Arc::new(RwLock::new(Arc::new(KeyTable::new(given)))))
    }
}

impl Keys {
    /// A key for the whole subnet, and keys by port GUID as OpenSM's `guid2mkey` has them.
    pub fn new(subnet: Option<u64>, by_port: HashMap<Guid, u64>) -> Keys {
        Keys::from(Given {
            subnet,
            by_port,
            ..Given::default()
        })
    }

    /// Replaces the keys for every clone, from the next request on.
    pub fn replace(&self, given: Given) {
        let mut table = Arc::new(KeyTable::new(given));
        // The old table is freed after the lock is released.
        std::mem::swap(
            &mut *self.0.write().unwrap_or_else(PoisonError::into_inner),
            &mut table,
        );
    }

    fn table(&self) -> Arc<KeyTable> {
        Arc::clone(&self.0.read().unwrap_or_else(PoisonError::into_inner))
    }

    /// The M_Key to send in `attempt`, from 0. `None` means that any key would be a wrong one, so
    /// nothing is to be sent.
    pub fn pick(&self, to: Recipient, attempt: u8) -> Option<u64> {
        let table = self.table();
        let (last_guid, last_key) = to.last.unzip();
        table.pick(table.follow(&to).or(last_guid), last_key, attempt.into())
    }

    /// The M_Key of the port that has `lid`; `None` as for [`Keys::pick`].
    pub fn at_lid(&self, lid: Lid) -> Option<u64> {
        let table = self.table();
        table.pick(table.given.lids.get(&lid).copied(), None, 0)
    }

    /// Whether there is another key to try after `attempt`, on a port whose key is not known.
    pub fn has_guess_after(&self, attempt: u8) -> bool {
        usize::from(attempt) + 1 < self.table().guesses.len()
    }

    /// What to put in the SM_Key field of a query to the SA.
    pub fn sa(&self) -> u64 {
        self.table().given.sa.unwrap_or(0)
    }

    /// The VS_Key of a port, which a key file may list under its node's GUID.
    pub fn vs_key(&self, port: Guid, node: Guid) -> u64 {
        let given = &self.table().given;
        let listed = given.vs_by_port.get(&port).or(given.vs_by_port.get(&node));
        listed.copied().or(given.vs).unwrap_or(0)
    }

    /// Advice for the log when nodes do not answer SMPs, according to which keys were given.
    pub fn why_silent(&self) -> &'static str {
        let table = self.table();
        if table.given.neighbors.is_some() {
            "unless that is a fault, OpenSM's cache lacks their M_Keys or is out of date"
        } else if table.guesses.is_empty() {
            "unless that is a fault, M_Key protection is on and needs --m-key or --opensm-cache"
        } else {
            "unless that is a fault, the M_Keys that were given are not the right ones, or each port \
             has its own and --opensm-cache is needed"
        }
    }
}
