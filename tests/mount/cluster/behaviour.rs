//! The filesystem's own tests once more, with their store on a volume.

#![allow(clippy::duplicate_mod)]

use super::new_scratch;

#[path = "../apps.rs"]
mod apps;
#[path = "../attributes.rs"]
mod attributes;
#[path = "../basics.rs"]
mod basics;
#[path = "../by_name.rs"]
mod by_name;
#[path = "../history.rs"]
mod history;
#[path = "../operations.rs"]
mod operations;
#[path = "../quotas.rs"]
mod quotas;
#[path = "../reports.rs"]
mod reports;
#[path = "../retention.rs"]
mod retention;
#[path = "../rolling.rs"]
mod rolling;
#[path = "../service.rs"]
mod service;
#[path = "../streams.rs"]
mod streams;
