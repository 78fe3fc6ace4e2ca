//! Age limits under a clock that jumps.

use std::time::Duration;

use jiff::SignedDuration;

use super::*;

const THREE_YEARS: SignedDuration = SignedDuration::from_hours(3 * 365 * 24);
const STEP: Duration = Duration::from_secs(20 * 60);

/// An agent that sweeps every 20 minutes.
struct Site {
    dir: TempDir,
    writer: Writer,
    world: World,
    policy: Policy,
}

impl Site {
    fn new(seed: u64, keep: &str) -> Site {
        let (dir, writer) = new_store();
        let mut world = World::new(seed);
        world.now = "2026-03-01T00:00:00Z".parse().unwrap();
        world.step = STEP.try_into().unwrap();
        Site {
            dir,
            writer,
            world,
            policy: policy(Some(keep), &[]),
        }
    }

    fn upkeep(&self, ran: Duration) -> Maintained {
        maintain_as_agent(
            self.dir.path(),
            FABRIC,
            &self.policy,
            self.world.now,
            ran,
            &false.into(),
        )
        .unwrap()
    }

    fn run_hours(&mut self, hours: usize) {
        for _ in 0..hours {
            record(&mut self.writer, &mut self.world, 3, 3);
            self.upkeep(3 * STEP);
        }
    }

    /// A start with the clock moved.
    fn jump(&mut self, by: SignedDuration) -> Maintained {
        self.world.now += by;
        self.upkeep(Duration::ZERO)
    }

    fn kept(&self) -> Vec<u64> {
        let mut ids: Vec<u64> = reader(&self.dir)
            .index(Timestamp::MIN, Timestamp::MAX)
            .unwrap()
            .iter()
            .map(|image| image.0)
            .collect();
        ids.sort();
        ids
    }
}

#[test]
fn after_a_jump_history_goes_at_ten_times_the_time_run_across_restarts() {
    let mut site = Site::new(1, "24h");
    site.run_hours(26);
    assert_eq!(site.kept(), (7..=78).collect::<Vec<_>>());
    for by in [THREE_YEARS, SignedDuration::ZERO, SignedDuration::ZERO] {
        assert!(site.jump(by).held_back);
        assert_eq!(site.kept()[0], 7);
    }
    // Two short runs add up to six minutes, which pay for one hour.
    for oldest in [7, 10] {
        site.world.now += SignedDuration::from_mins(3);
        record_run(
            site.dir.path(),
            FABRIC,
            site.world.now,
            Duration::from_secs(180),
        )
        .unwrap();
        site.jump(SignedDuration::from_secs(5));
        assert_eq!(site.kept()[0], oldest);
    }
    site.run_hours(1);
    assert_eq!(site.kept()[0], 40);
    // A person's `store compact` trusts the clock.
    run_upkeep(&site.dir, &site.policy, site.world.now).unwrap();
    assert_eq!(site.kept(), [79, 80, 81]);
}

#[test]
fn a_store_without_an_account_is_judged_by_its_sweeps() {
    for (gap, oldest) in [(SignedDuration::ZERO, 25), (THREE_YEARS, 1)] {
        let mut site = Site::new(2, "2h");
        site.world.step = SignedDuration::from_mins(10);
        record(&mut site.writer, &mut site.world, 36, 6);
        site.jump(gap);
        assert_eq!(site.kept()[0], oldest);
    }
}

#[test]
fn sweeps_with_a_wrong_date_age_out_in_their_turn() {
    for wrong in [THREE_YEARS, -THREE_YEARS, SignedDuration::from_hours(7)] {
        for hours_before in [0, 3] {
            let mut site = Site::new(3, "4h");
            site.run_hours(hours_before);
            site.jump(wrong);
            record(&mut site.writer, &mut site.world, 3, 3);
            site.jump(-wrong);
            assert_eq!(site.kept().len(), 3 * hours_before + 3);
            site.run_hours(6);
            let newest = site.world.next_id - 1;
            assert_eq!(
                site.kept(),
                (newest - 11..=newest).collect::<Vec<_>>(),
                "{wrong:#} after {hours_before} h"
            );
            assert_eq!(problems(&site.dir), []);
        }
    }
}

#[test]
fn no_series_of_jumps_deletes_more_than_the_rule_allows() {
    for seed in 0..4 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut site = Site::new(seed, "12h");
        site.run_hours(12);
        let mut offset = SignedDuration::ZERO;
        for _ in 0..5 {
            let by = SignedDuration::from_hours(
                random.i64(1..20_000) * if random.bool() { 1 } else { -1 },
            );
            offset += by;
            let before = site.kept().len();
            site.jump(by);
            let minutes = random.usize(..20);
            site.world.now += SignedDuration::from_mins(minutes as i64);
            site.upkeep(Duration::from_secs(60 * minutes as u64));
            assert!(
                20 * (before - site.kept().len()) <= 10 * minutes,
                "seed {seed}"
            );
            record(&mut site.writer, &mut site.world, 1, 1);
        }
        site.jump(-offset);
        site.run_hours(15);
        assert!(
            (36..=39).contains(&site.kept().len()),
            "seed {seed}: {:?}",
            site.kept()
        );
    }
}
