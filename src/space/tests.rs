use super::*;
use crate::config::Sources;
use crate::text::MIB;

fn space(options: &str) -> Space {
    let mut sources = Sources::default();
    sources.add_options(options).unwrap();
    Space::new(Arc::new(sources.settings().unwrap()))
}

/// Shows the space two ledger directories and an index directory, each on a device of 1000 MiB.
fn show(space: &mut Space, used: [u64; 3]) -> &'static str {
    let reading = |device: usize| Reading {
        id: DirId(device as u16 % 2),
        device: device as u64,
        used: used[device] * MIB,
        available: (1000 - used[device]) * MIB,
        ..Reading::new(if device == 2 { Role::Index } else { Role::Ledger }, format!("/d{device}").into())
    };
    space.observe((0..3).map(reading).collect(), |dir| used[usize::from(dir.0)] * MIB);
    space.update_state();
    space.state().mode().word()
}

#[test]
fn the_state_follows_from_the_readings() {
    for (options, used, expected) in [
        ("", [940, 940, 0], "writable"),
        ("", [960, 500, 0], "writable"),
        ("", [960, 960, 0], "full"),
        ("", [0, 0, 1000], "writable"),
        ("", [995, 960, 0], "full"),
        ("", [995, 995, 0], "read-only"),
        ("full-on=any", [960, 0, 0], "full"),
        ("when-full=read-only", [960, 960, 0], "read-only"),
        ("capacity=100MiB", [96, 96, 500], "full"),
        ("ro", [0, 0, 0], "read-only"),
    ] {
        assert_eq!(show(&mut space(options), used), expected, "{options} {used:?}");
    }
}

#[test]
fn full_lasts_until_below_the_low_water_mark() {
    let mut space = space("");
    let states = [800, 960, 940, 931, 929, 940].map(|used| show(&mut space, [used, used, 0]));
    assert_eq!(states, ["writable", "full", "full", "full", "writable", "writable"]);
}

#[test]
fn a_write_is_measured_by_real_bytes_before_it_is_refused() {
    let mut space = space("low-water-mark=0.95");
    show(&mut space, [944, 944, 0]);
    assert_eq!(space.admit(MIB, MIB), Admission::Fits);
    assert_eq!(space.admit(2 * MIB, MIB), Admission::AfterCheckpoint);
    assert_eq!(space.admit(0, 3 * MIB), Admission::TooLarge);
    space.meet_threshold(3 * MIB);
    assert_eq!(show(&mut space, [944, 944, 0]), "full", "no flapping while that write still would not fit");
    assert_eq!(space.available(0), 0);
}
