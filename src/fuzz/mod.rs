//! One target for each decoder and parser. `tests/fuzz` runs them under libFuzzer.
//!
//! Whatever the bytes, a decoder must not panic, hang, or allocate by a length that it has not
//! checked. Beyond that each target asserts what a wrong decoder would get wrong. Random bytes never
//! pass a checksum, so the targets decode them with checksums ignored. They then use the bytes as
//! content for the real encoder, and check with checksums in force that damage is refused.

mod history;
mod requests;
mod search;
mod stored;
#[cfg(test)]
mod tests;

type Target = fn(&[u8]);

const TARGETS: &[(&str, Target)] = &[
    ("journal", stored::journal),
    ("entry_log", stored::entry_log),
    ("catalog", stored::catalog),
    ("extension", stored::extension),
    ("features", stored::features),
    ("index", stored::index),
    ("filter", search::filter),
    ("frames", search::frames),
    ("pattern", search::pattern),
    ("history", history::history),
    ("receipt", history::receipt),
    ("cookie", stored::cookie),
    #[cfg(feature = "cluster")]
    ("bookkeeper", crate::bookkeeper::decode_all_ways),
    ("ioctl", requests::ioctl),
    ("acl", requests::acl),
    ("control", requests::control),
    ("settings", requests::settings),
    ("time", requests::time),
    ("name", requests::name),
    ("mountinfo", requests::mountinfo),
];

/// Runs the target of that name.
pub fn run(name: &str, bytes: &[u8]) {
    let Some((_, target)) = TARGETS.iter().find(|(other, _)| *other == name) else {
        panic!("there is no fuzz target {name}");
    };
    target(bytes);
}

/// Makes a target's choices. It depends on the input alone, so that a failure can be replayed.
fn rng_for(bytes: &[u8]) -> fastrand::Rng {
    fastrand::Rng::with_seed(crc32c::crc32c(bytes).into())
}
