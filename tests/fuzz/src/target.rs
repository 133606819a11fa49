//! Every fuzz target is a link to this file. `src/fuzz/` has what each one does.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| bookiefs::fuzz::run(env!("CARGO_BIN_NAME"), bytes));
