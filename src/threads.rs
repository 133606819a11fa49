//! Starting threads.

/// Starts a thread that nobody joins. A worker that cannot start one cannot serve.
pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) {
    if let Err(error) = std::thread::Builder::new().name(name.into()).spawn(work) {
        log::error!("cannot start the {name} thread: {error}; raise the limit on processes");
        crate::logging::flush();
        std::process::exit(1);
    }
}
