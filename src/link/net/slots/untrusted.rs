//! Lists the connections whose callers are not trusted yet, and chooses the one to close.
//!
//! A flood may come from the same address as real callers, so they are first told apart by how far
//! they have come. The stage with the most connections loses one, and those that have passed it are
//! safe. Addresses count only within a stage.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, Ipv6Addr};

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

/// The connection to close is one of this many that have been longest in their stage.
const CANDIDATES: usize = 64;

/// How far a connection has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// It has sent no whole ClientHello or HTTP request.
    Opened,
    /// It has become a WebSocket, and has sent no whole ClientHello in it.
    Upgraded,
    /// It has been answered, and has not finished the handshake.
    Answered,
    /// It has finished the handshake without a certificate, as a site does that enrols.
    Anonymous,
    /// It is anonymous, and the hub is working on its enrolment.
    Enrolling,
    /// It is anonymous, and has asked for gRPC reflection. The large answers may lie unread, so it
    /// never leaves this stage.
    Reflecting,
    /// It has shown a certificate from the hub's CA, which may have been revoked.
    Certified,
}

impl Stage {
    /// Returns the limit for a stage whose connections take much more memory than a handshake.
    fn capacity(self) -> usize {
        match self {
            Self::Anonymous => 512,
            Self::Enrolling => 2_048,
            Self::Reflecting => 16,
            Self::Opened | Self::Upgraded | Self::Answered | Self::Certified => usize::MAX,
        }
    }
}

/// Where a connection is in the list.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Position {
    stage: Stage,
    /// This counts up, so it orders a stage by age.
    number: u64,
}

pub(super) struct Entry {
    source: IpAddr,
    /// When it reached its stage.
    since: Instant,
    pub evicted: CancellationToken,
}

#[derive(Default)]
pub(super) struct UntrustedList {
    by_stage: BTreeMap<Stage, BTreeMap<u64, Entry>>,
    count_by_source: HashMap<IpAddr, usize>,
    last_number: u64,
}

impl UntrustedList {
    /// Lists a new connection from `peer`.
    pub fn add(&mut self, peer: IpAddr, evicted: CancellationToken, now: Instant) -> Position {
        let entry = Entry {
            source: source_of(peer),
            since: now,
            evicted,
        };
        self.insert(Stage::Opened, entry)
    }

    /// Moves a connection to `stage`, and evicts another if that is full. Returns its new
    /// position, or `None` if it could not be moved.
    pub fn advance(&mut self, from: Position, stage: Stage, now: Instant) -> Option<Position> {
        if from.stage == Stage::Reflecting {
            return None;
        }
        let mut entry = self.remove(from)?;
        entry.since = now;
        let count = self.by_stage.get(&stage).map_or(0, BTreeMap::len);
        if count >= stage.capacity()
            && let Some((position, _)) = self.next_to_evict_in(stage)
        {
            self.evict(position);
        }
        Some(self.insert(stage, entry))
    }

    fn insert(&mut self, stage: Stage, entry: Entry) -> Position {
        self.last_number += 1;
        let number = self.last_number;
        *self.count_by_source.entry(entry.source).or_default() += 1;
        let entries = self.by_stage.entry(stage).or_default();
        entries.insert(number, entry);
        Position { stage, number }
    }

    /// Takes a connection off the list, if it is still on it.
    pub fn remove(&mut self, position: Position) -> Option<Entry> {
        let entries = self.by_stage.get_mut(&position.stage)?;
        let entry = entries.remove(&position.number)?;
        let count = self.count_by_source.get_mut(&entry.source)?;
        *count -= 1;
        if *count == 0 {
            self.count_by_source.remove(&entry.source);
        }
        Some(entry)
    }

    /// Takes a connection off the list, and tells it to close.
    pub fn evict(&mut self, position: Position) {
        if let Some(entry) = self.remove(position) {
            entry.evicted.cancel();
        }
    }

    /// Returns the connection to close first, and when it reached its stage.
    pub fn next_to_evict(&self) -> Option<(Position, Instant)> {
        let stages = self.by_stage.iter();
        let (stage, _) = stages.min_by_key(|(_, entries)| Reverse(entries.len()))?;
        self.next_to_evict_in(*stage)
    }

    fn next_to_evict_in(&self, stage: Stage) -> Option<(Position, Instant)> {
        let oldest = self.by_stage.get(&stage)?.iter().take(CANDIDATES);
        let (&number, entry) =
            oldest.min_by_key(|(_, entry)| Reverse(self.count_by_source.get(&entry.source)))?;
        Some((Position { stage, number }, entry.since))
    }
}

/// Returns the address under which a peer is counted. With IPv6, one machine has a whole /64.
fn source_of(peer: IpAddr) -> IpAddr {
    match peer.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

#[cfg(test)]
mod tests {
    use super::Stage::{Anonymous, Answered, Certified, Opened, Reflecting, Upgraded};
    use super::*;

    fn add(list: &mut UntrustedList, peer: &str, stage: Stage) -> CancellationToken {
        let evicted = CancellationToken::new();
        let position = list.add(peer.parse().unwrap(), evicted.clone(), Instant::now());
        list.advance(position, stage, Instant::now());
        evicted
    }

    #[test]
    fn a_flood_loses_its_own_connections_first() {
        const A: &str = "192.0.2.1";
        const B: &str = "192.0.2.2";
        // The real caller is the oldest, and three of the flood follow.
        for (case, (real_peer, real_stage), flood_peers, flood_stage, evicted) in [
            ("it has come further", (A, Answered), [A; 3], Opened, 1),
            ("it has just come", (A, Opened), [A; 3], Anonymous, 1),
            ("a WebSocket", (A, Upgraded), [A; 3], Opened, 1),
            ("revoked keys", (A, Answered), [A; 3], Certified, 1),
            ("another address", (A, Answered), [B; 3], Answered, 1),
            (
                "IPv4 on a port for both families",
                ("::ffff:192.0.2.1", Opened),
                ["::ffff:192.0.2.2"; 3],
                Opened,
                1,
            ),
            (
                "many addresses of one IPv6 network",
                ("2001:db8:1::1", Opened),
                ["2001:db8::1", "2001:db8::2", "2001:db8::3"],
                Opened,
                1,
            ),
            ("only age tells them apart", (A, Opened), [A; 3], Opened, 0),
        ] {
            let mut list = UntrustedList::default();
            let mut connections = vec![add(&mut list, real_peer, real_stage)];
            connections.extend(flood_peers.map(|peer| add(&mut list, peer, flood_stage)));

            let (position, _) = list.next_to_evict().unwrap();
            list.evict(position);

            let actual = connections.iter().position(CancellationToken::is_cancelled);
            assert_eq!(actual, Some(evicted), "{case}");
        }
    }

    #[test]
    fn a_costly_stage_keeps_only_its_newest_connections() {
        for stage in [Anonymous, Reflecting] {
            let mut list = UntrustedList::default();
            let connections: Vec<_> = (0..stage.capacity() + 3)
                .map(|_| add(&mut list, "192.0.2.1", stage))
                .collect();

            let (oldest, newest) = connections.split_at(3);
            assert!(oldest.iter().all(CancellationToken::is_cancelled));
            assert!(!newest.iter().any(CancellationToken::is_cancelled));
        }
    }
}
