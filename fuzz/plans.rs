#![no_main]
libfuzzer_sys::fuzz_target!(|data: &[u8]| pgweave::fuzz::plans(data));
