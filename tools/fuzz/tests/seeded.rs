//! A moment of each target without libFuzzer, and proof that the targets reach what they are meant to.

use std::path::Path;

use fastrand::Rng;
use madsweep_fuzz::{files, replies};

/// A seed's name begins with that of the parser which is to accept it.
#[test]
fn each_seed_is_accepted_and_no_damage_to_it_panics() {
    let seeds = std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("seeds")).unwrap();
    for path in seeds
        .map(|entry| entry.unwrap().path())
        .chain([rig::quirks()])
    {
        let name = path.file_name().unwrap().to_string_lossy();
        let seed = std::fs::read(&path).unwrap();
        let name = name.replace("quirks", "dump");
        assert!(
            files(&seed).iter().any(|parser| name.starts_with(parser)),
            "{name}"
        );
        let mut random = Rng::with_seed(1);
        for _ in 0..100 {
            let mut damaged = seed.clone();
            let at = random.usize(..seed.len());
            let copied = seed[random.usize(..seed.len())..]
                .iter()
                .copied()
                .take(random.usize(..8));
            damaged.splice(at..seed.len().min(at + random.usize(..4)), copied);
            files(&damaged);
        }
    }
}

#[test]
fn an_edit_reaches_the_sweeper() {
    assert_eq!(replies(&[0]), Some(12));
    let cut_short_each = |attribute| replies(&[0, attribute, 0, 255, 0, 30, 0]);
    assert_eq!(
        cut_short_each(mad_codec::smp::attribute::NODE_INFO as u8),
        None
    );
    assert_ne!(
        cut_short_each(mad_codec::smp::attribute::PORT_INFO as u8),
        Some(12)
    );
}

#[test]
fn no_random_reply_panics() {
    let mut random = Rng::with_seed(1);
    for _ in 0..1000 {
        replies(
            &(0..random.usize(..400))
                .map(|_| random.u8(..))
                .collect::<Vec<_>>(),
        );
    }
}
