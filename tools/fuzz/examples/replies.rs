#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    madsweep_fuzz::replies(input);
});
