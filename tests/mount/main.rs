//! The product on real mounts, with real programs. One binary, so that it links once.

mod fixture;

mod adopting;
mod advice;
mod apps;
mod attributes;
mod backups;
mod bad_input;
mod basics;
mod by_name;
mod clocks;
#[cfg(feature = "cluster")]
mod cluster;
mod commands;
mod compatibility;
mod damage;
mod disks;
mod exporting;
mod fair_shares;
mod filters;
mod floods;
mod forgery;
mod full_disk;
mod grep_oracle;
mod hangs;
mod healing;
mod history;
mod in_place;
mod installing;
mod interruptions;
mod kubernetes;
mod monitoring;
mod mounting;
mod operations;
mod power_cuts;
mod proof;
mod protection;
mod quotas;
mod races;
mod reports;
mod retention;
mod rolling;
mod rules;
mod searching;
mod searching_rotated;
mod service;
mod shared_storage;
mod shippers;
mod soak;
mod stalls;
mod streams;
mod tampering;
mod upgrades;
mod users;
mod xattrs;

fn new_scratch() -> Option<fixture::Scratch> {
    Some(fixture::Scratch::new())
}
