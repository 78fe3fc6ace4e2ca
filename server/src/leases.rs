//! Leases on images. Each holder has a lease of its own, and the image lives until the last one ends.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use analyzers::query::{FreezeId, QueryError};

use super::ApiError;

const MOST_IMAGES: usize = 5;
const MOST_HOLDERS: usize = 64;
pub(super) const DEFAULT_LEASE: Duration = Duration::from_secs(60);
const LONGEST_LEASE: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug)]
pub(super) struct Lease<I> {
    pub sweep: u64,
    pub image: I,
    pub lease: Duration,
    until: Instant,
}

pub(super) struct Leases<I>(HashMap<FreezeId, Lease<I>>);

impl<I: Clone> Leases<I> {
    pub fn new() -> Self {
        Leases(HashMap::new())
    }

    pub fn expire(&mut self, now: Instant) {
        self.0.retain(|_, hold| now < hold.until);
    }

    pub fn find(&self, wanted: impl Fn(&Lease<I>) -> bool) -> Option<I> {
        self.0
            .values()
            .find(|hold| wanted(hold))
            .map(|hold| hold.image.clone())
    }

    /// Gives `id` a hold on an image, in place of any that it has. On failure it keeps the old one.
    pub fn hold(
        &mut self,
        id: FreezeId,
        sweep: u64,
        image: I,
        lease: Duration,
        now: Instant,
    ) -> Result<Lease<I>, ApiError> {
        if lease > LONGEST_LEASE {
            let message = "a lease lasts at most 1h; renew it to keep the image for longer";
            return Err(QueryError::InvalidParameter(message.to_owned()).into());
        }
        self.expire(now);
        let others = || {
            self.0
                .iter()
                .filter(|(other, _)| **other != id)
                .map(|(_, hold)| hold.sweep)
        };
        let limit = |what: String| {
            ApiError::new(
                "freeze_limit",
                format!("{what}; release one, or wait for a lease to end"),
            )
        };
        if others().chain([sweep]).collect::<HashSet<_>>().len() > MOST_IMAGES {
            return Err(limit(format!("{MOST_IMAGES} images are frozen already")));
        }
        if others().filter(|&other| other == sweep).count() >= MOST_HOLDERS {
            return Err(limit(format!(
                "sweep {sweep} has {MOST_HOLDERS} holders already"
            )));
        }
        // Two holders may each have read the image from the store. One copy will do.
        let image = self.find(|hold| hold.sweep == sweep).unwrap_or(image);
        let hold = Lease {
            sweep,
            image,
            lease,
            until: now + lease,
        };
        self.0.insert(id, hold.clone());
        Ok(hold)
    }

    pub fn renew(&mut self, id: FreezeId, now: Instant) -> Result<Lease<I>, QueryError> {
        self.expire(now);
        let hold = self.0.get_mut(&id).ok_or_else(|| {
            QueryError::UnknownImage(format!(
                "no image is frozen as {id}; it was released, its lease ended or the agent restarted"
            ))
        })?;
        hold.until = now + hold.lease;
        Ok(hold.clone())
    }

    pub fn release(&mut self, id: FreezeId, now: Instant) -> Result<Lease<I>, QueryError> {
        let hold = self.renew(id, now)?;
        self.0.remove(&id);
        Ok(Lease {
            lease: Duration::ZERO,
            ..hold
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hold(leases: &mut Leases<()>, id: u64, sweep: u64, now: Instant) -> Result<(), String> {
        leases
            .hold(FreezeId(id), sweep, (), DEFAULT_LEASE, now)
            .map(|_| ())
            .map_err(|error| error.code)
    }

    #[test]
    fn each_holder_has_its_own_lease() {
        let mut leases = Leases::new();
        let start = Instant::now();
        let after = |seconds| start + Duration::from_secs(seconds);
        for id in 1..=3 {
            hold(&mut leases, id, 7, start).unwrap();
        }
        leases.release(FreezeId(3), start).unwrap();
        assert!(leases.renew(FreezeId(3), start).is_err());
        assert!(leases.renew(FreezeId(1), after(59)).is_ok());
        assert!(leases.renew(FreezeId(2), after(60)).is_err());
        assert!(leases.renew(FreezeId(1), after(118)).is_ok());
        leases.expire(after(178));
        assert_eq!(leases.find(|hold| hold.sweep == 7), None);
    }

    #[test]
    fn a_move_neither_overruns_the_limits_nor_loses_its_image() {
        let mut leases = Leases::new();
        let now = Instant::now();
        for id in 1..=5 {
            hold(&mut leases, id, id, now).unwrap();
        }
        assert_eq!(hold(&mut leases, 6, 6, now), Err("freeze_limit".to_owned()));
        assert_eq!(
            hold(&mut leases, 5, 6, now),
            Ok(()),
            "the only holder frees a place by moving"
        );
        for id in 100..163 {
            hold(&mut leases, id, 1, now).unwrap();
        }
        assert!(hold(&mut leases, 163, 1, now).is_err(), "a 65th holder");
        assert!(hold(&mut leases, 162, 9, now).is_err(), "a sixth image");
        assert_eq!(leases.renew(FreezeId(162), now).unwrap().sweep, 1);
    }
}
