//! Feeds arbitrary bytes to everything that reads a fabric's replies or a user's files. A finding is a
//! panic, a hang or unbounded memory.
//!
//! `tools/fuzz/run` drives these functions with libFuzzer, and the tests with seeded random input. The
//! crate is internal to madsweep and changes without notice.

mod decoders;
mod files;
mod tampering;

pub use files::files;

/// One input in four spoils the replies to a real sweeper, and gives the number of ports that its last
/// sweep read. The others go to the decoders alone, which is much quicker.
pub fn replies(input: &[u8]) -> Option<usize> {
    match input.split_first()? {
        (choice, edits) if choice % 4 == 0 => tampering::sweep(choice / 4, edits),
        (_, bytes) => {
            decoders::decode(bytes);
            None
        }
    }
}
