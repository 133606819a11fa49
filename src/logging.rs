//! The logger. A caller only queues its line, and a thread of the logger's own writes it out.
//!
//! So a destination that stalls never holds up a caller, whatever locks that caller holds. The queue
//! is bounded. A line that does not fit, or cannot be written, is dropped and counted, and the log
//! says how many are missing as soon as it can be written again.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded};
use env_filter::FilteredLog;
use log::Level;

use crate::ids::Time;

const QUEUE_LINES: usize = 1024;
/// The longest that a stalled destination may delay the end of a process.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);
/// `RUST_LOG` overrides these.
const DEFAULT_LEVELS: &str = "bookiefs=info,fuser=off,sled=off";

static QUEUE: OnceLock<Queue> = OnceLock::new();

pub struct Line {
    pub time: Time,
    pub level: Level,
    /// It has no control characters, so it cannot forge another line.
    pub text: String,
}

impl Line {
    fn new(level: Level, text: &str) -> Line {
        Line { time: Time::now(), level, text: text.replace(char::is_control, " ") }
    }
}

/// Starts the logger's thread, which hands each line to `write`. A child of `fork` would lack that
/// thread, so a daemon calls this after it has detached.
pub fn start(write: impl FnMut(&Line) -> io::Result<()> + Send + 'static) -> io::Result<()> {
    let queue = Queue::start(write)?;
    let queue = QUEUE.get_or_init(|| queue);
    let levels = std::env::var("RUST_LOG").unwrap_or_else(|_| DEFAULT_LEVELS.into());
    let filter = env_filter::Builder::new().parse(&levels).build();
    log::set_max_level(filter.filter());
    log::set_boxed_logger(Box::new(FilteredLog::new(queue, filter))).map_err(io::Error::other)
}

/// How many lines this process has dropped.
pub fn dropped_lines() -> u64 {
    QUEUE.get().map_or(0, Queue::dropped_lines)
}

/// Waits, for a second at most, until the lines queued so far are written. A process that exits
/// without this loses them.
pub fn flush() {
    log::logger().flush();
}

enum Message {
    Line {
        line: Line,
        /// The count of dropped lines when this one was queued. It shows where in the log the gap is.
        dropped_before: u64,
    },
    /// The writer answers once it has got this far.
    Flush(Sender<()>),
}

/// The callers' end.
struct Queue {
    messages: Sender<Message>,
    dropped: Arc<AtomicU64>,
}

impl Queue {
    fn start(write: impl FnMut(&Line) -> io::Result<()> + Send + 'static) -> io::Result<Queue> {
        let (sender, receiver) = bounded(QUEUE_LINES);
        let dropped = Arc::new(AtomicU64::new(0));
        let writer = Writer { write, dropped: dropped.clone(), reported: 0 };
        std::thread::Builder::new().name("log".into()).spawn(move || writer.run(&receiver))?;
        Ok(Queue { messages: sender, dropped })
    }

    fn dropped_lines(&self) -> u64 {
        self.dropped.load(Ordering::Relaxed)
    }

    fn push(&self, line: Line) {
        let message = Message::Line { line, dropped_before: self.dropped_lines() };
        if self.messages.try_send(message).is_err() {
            self.dropped.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// Returns whether the writer caught up in time.
    fn wait_until_written(&self, timeout: Duration) -> bool {
        let deadline = Instant::now() + timeout;
        let (answer, answered) = bounded(1);
        self.messages.send_deadline(Message::Flush(answer), deadline).is_ok()
            && answered.recv_deadline(deadline).is_ok()
    }
}

impl log::Log for Queue {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        self.push(Line::new(record.level(), &record.args().to_string()));
    }

    fn flush(&self) {
        self.wait_until_written(FLUSH_TIMEOUT);
    }
}

/// The thread's end.
struct Writer<W> {
    write: W,
    dropped: Arc<AtomicU64>,
    /// How many of the dropped lines the log has told of.
    reported: u64,
}

impl<W: FnMut(&Line) -> io::Result<()>> Writer<W> {
    fn run(mut self, messages: &Receiver<Message>) {
        for message in messages {
            match message {
                Message::Line { line, dropped_before } => {
                    self.report_drops(dropped_before);
                    if (self.write)(&line).is_err() {
                        self.dropped.fetch_add(1, Ordering::Relaxed);
                    } else if messages.is_empty() {
                        // No later line may come to tell of a gap at the end.
                        self.report_drops(self.dropped.load(Ordering::Relaxed));
                    }
                }
                Message::Flush(answer) => {
                    self.report_drops(self.dropped.load(Ordering::Relaxed));
                    // The caller may have stopped waiting.
                    let _ = answer.send(());
                }
            }
        }
    }

    fn report_drops(&mut self, dropped: u64) {
        if dropped <= self.reported {
            return;
        }
        let missing = dropped - self.reported;
        let text =
            format!("log lines dropped: {missing}; the log's reader was too slow, or its disk was full");
        if (self.write)(&Line::new(Level::Warn, &text)).is_ok() {
            self.reported = dropped;
        }
    }
}

#[cfg(test)]
mod tests {
    use crossbeam_channel::unbounded;

    use super::*;

    const LONG: Duration = Duration::from_secs(60);

    fn info(text: impl ToString) -> Line {
        Line::new(Level::Info, &text.to_string())
    }

    fn up_to_semicolon(line: &Line) -> String {
        line.text.split(';').next().unwrap().to_owned()
    }

    #[test]
    fn a_stalled_destination_costs_lines_and_the_log_says_how_many_and_where() {
        let (written, log) = unbounded();
        let (resume, stalled) = bounded::<()>(0);
        let queue = Queue::start(move |line| {
            written.send(up_to_semicolon(line)).unwrap();
            let _ = stalled.recv();
            Ok(())
        })
        .unwrap();
        queue.push(info("first"));
        assert_eq!(log.recv().unwrap(), "first");
        for number in 0..QUEUE_LINES + 7 {
            queue.push(info(number));
        }
        assert_eq!(queue.dropped_lines(), 7);
        assert!(!queue.wait_until_written(Duration::from_millis(1)));

        // One line is let through, which makes room for one more.
        resume.send(()).unwrap();
        assert_eq!(log.recv().unwrap(), "0");
        queue.push(info("last"));
        drop(resume);
        assert!(queue.wait_until_written(LONG));
        let mut expected: Vec<String> = (1..QUEUE_LINES).map(|number| number.to_string()).collect();
        expected.extend(["log lines dropped: 7".into(), "last".into()]);
        assert_eq!(log.try_iter().collect::<Vec<_>>(), expected);
    }

    #[test]
    fn lines_that_cannot_be_written_are_counted_and_told_of_later() {
        let (written, log) = unbounded();
        let (free_space, space_freed) = bounded::<()>(1);
        let queue = Queue::start(move |line| {
            if space_freed.is_empty() {
                return Err(io::ErrorKind::StorageFull.into());
            }
            written.send(up_to_semicolon(line)).map_err(io::Error::other)
        })
        .unwrap();
        queue.push(info("lost"));
        queue.push(info("lost too"));
        assert!(queue.wait_until_written(LONG));
        free_space.send(()).unwrap();
        queue.push(info("one\nline"));
        assert!(queue.wait_until_written(LONG));
        assert_eq!(log.try_iter().collect::<Vec<_>>(), ["log lines dropped: 2", "one line"]);
        assert_eq!(queue.dropped_lines(), 2);
    }
}
