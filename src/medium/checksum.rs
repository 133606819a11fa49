//! The checksum of every stored record.

#[cfg(any(test, fuzzing))]
thread_local! {
    static IS_IGNORED: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

/// The salt keeps what a recycled segment held from passing.
pub fn checksum(salt: u32, parts: &[&[u8]]) -> u32 {
    parts.iter().fold(salt, |crc, part| crc32c::crc32c_append(crc, part))
}

/// Decoders compare by this, so that a fuzz target can reach the code behind the comparison.
pub fn checksums_match(stored: u32, computed: u32) -> bool {
    #[cfg(any(test, fuzzing))]
    if IS_IGNORED.get() {
        return true;
    }
    stored == computed
}

/// Runs `decode` with every checksum taken for right, on this thread alone.
#[cfg(any(test, fuzzing))]
pub fn ignoring_checksums(decode: impl FnOnce()) {
    IS_IGNORED.set(true);
    decode();
    IS_IGNORED.set(false);
}
