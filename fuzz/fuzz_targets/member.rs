#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let dir = tempfile::tempdir().expect("a temporary directory can be made");
    leasehold::fuzz::member(input, dir.path());
});
