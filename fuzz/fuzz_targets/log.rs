#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    bluebell_checks::log(input);
});
