//! Every fuzz target is this file under another name. `src/fuzz/` has what each one does.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| bookiefs::fuzz::run(env!("CARGO_BIN_NAME"), bytes));
