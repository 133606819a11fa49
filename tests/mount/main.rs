//! The product on real mounts, with real programs. One binary, so that it links once.

mod fixture;

mod apps;
mod bad_input;
mod basics;
mod damage;
mod full_disk;
mod operations;
mod power_cuts;
mod reports;
mod retention;
mod service;
mod soak;
mod streams;
