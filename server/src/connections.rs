//! Chooses which connections to close, so that no client can keep another waiting.
//!
//! Connections that have shown no token are limited in two pools: those that have yet to send a request, and
//! those that are being answered. A newcomer to a full pool displaces an older member of that pool alone. So
//! silent connections never cost anyone an answer, and slow readers never keep a request from being heard.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Instant;

/// Of the answers that wait to be read, apart from the largest. Clients with a token have as much again.
const UNSENT_BYTES: usize = 256 << 20;

pub(super) type ConnectionId = u64;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    AwaitingRequest,
    Answering,
}

struct Connection<T> {
    peer: IpAddr,
    has_token: bool,
    phase: Phase,
    /// When the phase began.
    since: Instant,
    /// The requests whose answers have not been sent whole. A client may send several ahead.
    requests: usize,
    unsent_bytes: usize,
    /// Dropping this closes the connection.
    _handle: T,
}

pub(super) struct Connections<T> {
    open: HashMap<ConnectionId, Connection<T>>,
    pool_size: usize,
}

impl<T> Connections<T> {
    pub fn new(pool_size: usize) -> Connections<T> {
        Connections {
            open: HashMap::new(),
            pool_size,
        }
    }

    /// When the connection that the next one would displace began to wait for a request.
    pub fn next_displaced_since(&self) -> Option<Instant> {
        let id = self.oldest_of_busiest_peer(Phase::AwaitingRequest)?;
        Some(self.open[&id].since)
    }

    pub fn opened(&mut self, id: ConnectionId, peer: IpAddr, handle: T, now: Instant) {
        let connection = Connection {
            peer,
            has_token: false,
            phase: Phase::AwaitingRequest,
            since: now,
            requests: 0,
            unsent_bytes: 0,
            _handle: handle,
        };
        self.make_room(Phase::AwaitingRequest);
        self.open.insert(id, connection);
    }

    pub fn requested(&mut self, id: ConnectionId, has_token: bool, now: Instant) {
        let Some(mut connection) = self.open.remove(&id) else {
            return;
        };
        connection.has_token = has_token;
        connection.requests += 1;
        if connection.phase != Phase::Answering {
            connection.phase = Phase::Answering;
            connection.since = now;
        }
        if !has_token {
            self.make_room(Phase::Answering);
        }
        self.open.insert(id, connection);
    }

    /// An answer, or a piece of one, has been made. Its client is not closed for it, but those who left older ones unread may be.
    pub fn answered(&mut self, id: ConnectionId, bytes: usize) {
        let Some(connection) = self.open.get_mut(&id) else {
            return;
        };
        connection.unsent_bytes += bytes;
        let has_token = connection.has_token;
        loop {
            let readers = self
                .open
                .iter()
                .filter(|(_, it)| it.has_token == has_token && it.unsent_bytes > 0);
            let sizes = readers.clone().map(|(_, reader)| reader.unsent_bytes);
            if sizes.clone().sum::<usize>() - sizes.max().unwrap_or(0) <= UNSENT_BYTES {
                return;
            }
            let others = readers.filter(|(other, _)| **other != id);
            let Some((&oldest, _)) = others.min_by_key(|(_, reader)| reader.since) else {
                return;
            };
            self.open.remove(&oldest);
        }
    }

    pub fn sent(&mut self, id: ConnectionId, bytes: usize) {
        if let Some(connection) = self.open.get_mut(&id) {
            connection.unsent_bytes -= bytes;
        }
    }

    /// An answer has been sent whole.
    pub fn finished(&mut self, id: ConnectionId, now: Instant) {
        let Some(connection) = self.open.get_mut(&id) else {
            return;
        };
        connection.requests -= 1;
        if connection.requests == 0 {
            connection.phase = Phase::AwaitingRequest;
            connection.since = now;
        }
    }

    pub fn closed(&mut self, id: ConnectionId) {
        self.open.remove(&id);
    }

    fn make_room(&mut self, phase: Phase) {
        while let Some(id) = self.oldest_of_busiest_peer(phase) {
            self.open.remove(&id);
        }
    }

    /// `None` if the pool is not full.
    fn oldest_of_busiest_peer(&self, phase: Phase) -> Option<ConnectionId> {
        let pool = self
            .open
            .iter()
            .filter(|(_, it)| !it.has_token && it.phase == phase);
        if pool.clone().count() < self.pool_size {
            return None;
        }
        let mut counts: HashMap<IpAddr, usize> = HashMap::new();
        for (_, connection) in pool.clone() {
            *counts.entry(connection.peer).or_default() += 1;
        }
        pool.min_by_key(|&(id, it)| (Reverse(counts[&it.peer]), it.since, *id))
            .map(|(id, _)| *id)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// Pools of three. Connection `id` does everything at second `id`.
    struct Table {
        connections: Connections<()>,
        start: Instant,
    }

    impl Table {
        fn new() -> Table {
            Table {
                connections: Connections::new(3),
                start: Instant::now(),
            }
        }

        fn connect(&mut self, id: ConnectionId, host: u8) {
            self.connections.opened(
                id,
                [192, 0, 2, host].into(),
                (),
                self.start + Duration::from_secs(id),
            );
        }

        fn leave_unread(&mut self, id: ConnectionId, has_token: bool, bytes: usize) {
            self.connect(id, 1);
            self.connections
                .requested(id, has_token, self.start + Duration::from_secs(id));
            self.connections.answered(id, bytes);
        }

        fn open(&self) -> Vec<ConnectionId> {
            let mut ids: Vec<_> = self.connections.open.keys().copied().collect();
            ids.sort_unstable();
            ids
        }
    }

    #[test]
    fn silent_connections_displace_only_silent_ones_of_the_host_that_has_most() {
        let mut table = Table::new();
        table.leave_unread(1, false, 10);
        table.leave_unread(2, true, 10);
        table.connections.sent(2, 10);
        table.connections.finished(2, table.start);
        table.connect(3, 7);
        for id in 4..100 {
            table.connect(id, 1);
        }
        assert_eq!(table.open(), [1, 2, 3, 98, 99]);
    }

    #[test]
    fn slow_readers_displace_only_slow_readers_without_a_token() {
        let mut table = Table::new();
        table.connect(1, 1);
        table.leave_unread(2, true, 10);
        for id in 3..100 {
            table.leave_unread(id, false, 10);
        }
        assert_eq!(table.open(), [1, 2, 97, 98, 99]);
    }

    #[test]
    fn unread_answers_make_way_for_a_new_one() {
        let mut table = Table::new();
        table.leave_unread(1, true, 10 * UNSENT_BYTES);
        table.leave_unread(2, true, 10);
        for id in 3..6 {
            table.leave_unread(id, false, UNSENT_BYTES);
        }
        assert_eq!(table.open(), [1, 2, 4, 5]);
    }
}
