//! Opening the store, or making it, as the plan says.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::Uplink;
use crate::bookie::{self, Bookie, Options};
use crate::config::Settings;
use crate::daemon::protocol::{self, News, Plan};
use crate::error::Error;
use crate::filter::FilterDir;
use crate::fs::Table;
use crate::ids::Time;
use crate::medium::{self, Intent, Layout, Medium, Role};
use crate::space::Failure;
use crate::tasks::Task;
use crate::{process, text};

/// How long a supervisor may take to accept a worker that has said that it is ready.
const ACCEPTANCE: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
#[error("the supervisor might still go back to an older bookiefs; unmount, then mount again")]
struct NotAccepted;

/// Checks that this binary could serve the plan. It touches nothing.
pub fn inspect(plan: &Plan) -> Result<(Settings, Layout)> {
    ensure!(
        plan.version <= protocol::VERSION,
        "it is too different from the running version; unmount, then mount again"
    );
    let settings = plan.sources.settings()?;
    let layout = Layout::inspect(&plan.mount.store, &settings)?;
    let has_vanished = layout.is_new() && (!settings.read_only || layout.is_blank());
    ensure!(!(plan.takes_over() && has_vanished), "the store {} has vanished", text::path(&plan.mount.store));
    Ok((settings, layout))
}

pub fn is_out_of_reach(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Error::Unreachable(_)))
}

/// A cluster that refuses a certificate says so at once. A mount that is serving gives the operator `cluster-timeout`
/// to mend that, as it does in any outage.
pub fn open(plan: &Plan, uplink: &Uplink, table: &Table) -> Result<Bookie> {
    let deadline = Instant::now() + plan.sources.settings()?.cluster_timeout;
    loop {
        match try_open(plan, uplink, table) {
            Err(error) if plan.takes_over() && is_out_of_reach(&error) && Instant::now() < deadline => {
                let _waiting = Task::Cluster.begin();
                std::thread::sleep(Duration::from_secs(1));
            }
            outcome => return outcome,
        }
    }
}

fn try_open(plan: &Plan, uplink: &Uplink, table: &Table) -> Result<Bookie> {
    let inherited =
        plan.failure.as_deref().map(|message| Failure { message: message.into(), dir: table.failed_dir() });
    let error = match open_after(inherited, plan, uplink, table) {
        Ok(bookie) => return Ok(bookie),
        Err(error) => error,
    };
    match error.downcast_ref() {
        // Programs have files open, and reading them is better than nothing.
        Some(error @ (Error::Io { .. } | Error::Superseded(_)))
            if plan.takes_over() && plan.failure.is_none() =>
        {
            let (_, layout) = inspect(plan)?;
            let dirs: Vec<_> = layout.dirs().map(|(_, path)| path).collect();
            let failure = Failure::new(error, dirs.iter().map(|path| path.as_path()));
            tell_later_workers(&failure, uplink, table);
            open_after(Some(failure), plan, uplink, table)
        }
        Some(Error::Io { cause, .. }) if cause.raw_os_error() == Some(libc::EROFS) => {
            bail!("{error}; mount it with -o ro")
        }
        _ => Err(error),
    }
}

/// After a `failure`, the store is opened for reading only.
fn open_after(failure: Option<Failure>, plan: &Plan, uplink: &Uplink, table: &Table) -> Result<Bookie> {
    let (settings, mut layout) = inspect(plan)?;
    let intent = if settings.read_only || failure.is_some() {
        Intent::Follow
    } else if plan.takes_over() {
        Intent::Resume
    } else {
        Intent::Mount
    };
    let medium = medium::open(&mut layout, &settings, intent)?;
    if intent.writes() && layout.is_new() {
        create(&*medium, &settings)?;
        layout.finish()?;
    }
    let on_failure = {
        let uplink = uplink.clone();
        let table = table.clone();
        move |failure: &Failure| tell_later_workers(failure, &uplink, &table)
    };
    let on_dirs_changed = {
        let uplink = uplink.clone();
        let medium = medium.clone();
        move || tell_of_dirs(&*medium, &uplink)
    };
    if intent.writes() {
        on_dirs_changed();
    }
    for warning in warnings(&layout, &settings, &*medium) {
        log::warn!("{warning}");
        uplink.send(News::Warning(warning));
    }
    let table = table.clone();
    let supervisor = plan.supervision.supervisor_pid;
    let options = Options {
        settings,
        index_dir: layout.index_dir(),
        filter_dir: layout.index_dir().as_deref().map(FilterDir::within),
        warm: plan.takes_over(),
        failure,
        on_failure: Some(Box::new(on_failure)),
        on_dirs_changed: Some(Box::new(on_dirs_changed)),
        on_replayed: Some(Box::new(move |end| table.void_receipts_from(end))),
        upgrade_gate: Some(Box::new(move || supervisor.map_or(Ok(()), await_acceptance))),
    };
    let opened = Bookie::open(Arc::clone(&medium), options);
    if opened.is_err() && !plan.takes_over() {
        // A mount that is refused must not keep other hosts out.
        let _ = medium.close();
    }
    Ok(opened?)
}

/// What the settings ask for in vain.
fn warnings(layout: &Layout, settings: &Settings, medium: &dyn Medium) -> Vec<String> {
    let mut warnings = Vec::new();
    for dir in layout.removed_among(settings) {
        let dir = text::path(&dir);
        warnings.push(format!(
            "ledger-dirs names {dir}, which has been removed; take it out, or use it again with `bookiefs disk add`"
        ));
    }
    if settings.security.zk_credentials.is_some() && medium.cluster().is_some_and(|cluster| !cluster.acls) {
        warnings.push(
            "whoever can reach ZooKeeper may change this volume, as its nodes get the ACL of BookKeeper's root; \
             restrict that with `setAcl -R` in ZooKeeper's shell"
                .into(),
        );
    }
    warnings
}

/// Leaves no segment behind if it fails.
fn create(medium: &dyn Medium, settings: &Settings) -> Result<()> {
    let outcome = bookie::create(medium, settings, Time::now());
    if outcome.is_err() {
        for id in medium.list().unwrap_or_default() {
            let _ = medium.delete(id);
        }
    }
    outcome.context("cannot create the store")
}

fn tell_of_dirs(medium: &dyn Medium, uplink: &Uplink) {
    let with_segments =
        medium.readings().into_iter().filter(|dir| dir.role != Role::Index && !dir.is_cluster);
    uplink.send(News::Dirs(with_segments.map(|dir| dir.path).collect()));
}

fn tell_later_workers(failure: &Failure, uplink: &Uplink, table: &Table) {
    table.set_failed_dir(failure.dir);
    uplink.send(News::Failure(failure.message.to_string()));
}

/// Waits until the supervisor would start this binary, and no older one, if this worker died.
fn await_acceptance(supervisor: u32) -> crate::error::Result<()> {
    let started = Instant::now();
    // A supervisor that has died starts nothing.
    while std::os::unix::process::parent_id() == supervisor && !process::holds_own_executable(supervisor) {
        if started.elapsed() > ACCEPTANCE {
            return Err(Error::unusable(NotAccepted));
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}
