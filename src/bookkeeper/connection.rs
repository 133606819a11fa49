//! One bookie's connection: made when a request needs it, with any number of requests in flight.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use bytes::{Buf, BufMut, BytesMut};
use parking_lot::Mutex;
use prost::Message;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, MissedTickBehavior};

use super::bookies::Health;
use super::wire::{Request, Response};
use super::{ClusterError, Instance, Result, TIMEOUT};

/// A little over the largest entry that a bookie takes by default.
const MAX_FRAME: usize = 6 << 20;

/// It is called exactly once, on the runtime's thread, so it must not block.
pub type Callback = Box<dyn FnOnce(Result<Response>) + Send>;
pub type Job = (Request, Callback);

#[derive(Default)]
struct Connection {
    /// The requests in flight are ordered by transaction, and so by age.
    waiting: BTreeMap<u64, (Instant, Callback)>,
    next: u64,
    /// Both hold frames: a message after its length, in four big-endian bytes.
    outgoing: BytesMut,
    incoming: BytesMut,
}

impl Connection {
    fn enqueue(&mut self, (mut request, done): Job) {
        request.header.transaction = self.next;
        self.waiting.insert(self.next, (Instant::now(), done));
        self.next += 1;
        self.outgoing.put_u32(request.encoded_len() as u32);
        request.encode(&mut self.outgoing).expect("the buffer grows");
    }

    fn deliver(&mut self) -> io::Result<()> {
        while let Some(len) = self.incoming.first_chunk().map(|len| u32::from_be_bytes(*len) as usize) {
            if len > MAX_FRAME {
                return Err(io::Error::other("it does not speak BookKeeper's protocol, or only over TLS"));
            }
            if self.incoming.len() < 4 + len {
                self.incoming.reserve(4 + len - self.incoming.len());
                break;
            }
            // From a slice, so that an entry that is kept does not keep this whole buffer.
            let response = Response::decode(&self.incoming[4..4 + len])?;
            self.incoming.advance(4 + len);
            if let Some((_, done)) = self.waiting.remove(&response.header.transaction) {
                done(Ok(response));
            }
        }
        Ok(())
    }

    /// Returns `Ok` when no more jobs can come.
    async fn serve(
        &mut self,
        address: &str,
        instance: &Instance,
        jobs: &mut UnboundedReceiver<Job>,
    ) -> io::Result<()> {
        instance.check().map_err(io::Error::other)?;
        let mut stream = tokio::time::timeout(TIMEOUT, TcpStream::connect(address)).await??;
        stream.set_nodelay(true)?;
        // The bookie was running before ZooKeeper gave this answer, so it is none of a later instance.
        instance.verify_async().await.map_err(io::Error::other)?;
        let (mut from, mut to) = stream.split();
        let mut clock = tokio::time::interval(TIMEOUT / 10);
        clock.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            instance.check().map_err(io::Error::other)?;
            self.incoming.reserve(4096);
            tokio::select! {
                job = jobs.recv() => match job {
                    Some(job) => self.enqueue(job),
                    None => return Ok(()),
                },
                written = to.write_buf(&mut self.outgoing), if !self.outgoing.is_empty() => written.map(drop)?,
                read = from.read_buf(&mut self.incoming) => match read? {
                    0 => return Err(io::Error::other("it closed the connection")),
                    _ => self.deliver()?,
                },
                _ = clock.tick(), if !self.waiting.is_empty() => {
                    if self.waiting.values().next().is_some_and(|(sent, _)| sent.elapsed() > TIMEOUT) {
                        return Err(io::ErrorKind::TimedOut.into());
                    }
                }
            }
        }
    }
}

/// Any error ends the connection and fails all that waits on it. The next job makes a new one.
pub async fn run(health: Arc<Mutex<Health>>, instance: Arc<Instance>, mut jobs: UnboundedReceiver<Job>) {
    while let Some(first) = jobs.recv().await {
        let address = health.lock().address.clone();
        let mut connection = Connection::default();
        connection.enqueue(first);
        let Err(cause) = connection.serve(&address, &instance, &mut jobs).await else { return };
        let mut failed: Vec<_> = connection.waiting.into_values().map(|(_, done)| done).collect();
        while let Ok((_, done)) = jobs.try_recv() {
            failed.push(done);
        }
        if !failed.is_empty() {
            health.lock().answers = false;
        }
        let error = cause.downcast::<ClusterError>().unwrap_or_else(|cause| {
            ClusterError::Unavailable(format!("bookie {address} does not answer ({cause})"))
        });
        for done in failed {
            done(Err(error.clone()));
        }
    }
}
