#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| leasehold::fuzz::users_file(input));
