//! The progress of a long command.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Takes the bytes done and the total. It is drawn on stderr, if that is a terminal, until it is dropped.
pub fn bar(doing: &'static str) -> impl Fn(u64, u64) {
    let style =
        ProgressStyle::with_template("{msg} [{bar:30}] {binary_bytes} of {binary_total_bytes}, {eta} left");
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("#>.");
    let bar = ProgressBar::new(0).with_style(style).with_message(doing).with_finish(ProgressFinish::AndClear);
    move |done, total| {
        bar.set_length(total);
        bar.set_position(done);
    }
}
