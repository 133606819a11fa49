//! One bookie's connection: made when a request needs it, with any number of requests in flight.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Buf, BufMut, BytesMut};
use parking_lot::Mutex;
use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{MissedTickBehavior, timeout};

use super::health::Health;
use super::registry::{Registry, Whereabouts};
use super::tls::Tls;
use super::wire::{Header, Request, Response, operation, status};
use super::{ClusterError, Result, TIMEOUT};

/// A little over the largest entry that a bookie takes by default.
pub const MAX_FRAME: usize = 6 << 20;
/// Nobody waits for a disk's usage, and a late answer is better than none.
const DISK_TIMEOUT: Duration = Duration::from_secs(60);

/// It is called exactly once, on the runtime's thread, so it must not block.
pub type Callback = Box<dyn FnOnce(Result<Response>) + Send>;

pub struct Job {
    pub request: Request,
    pub done: Callback,
}

/// The bookie at the other end.
pub struct Peer {
    pub id: String,
    pub health: Arc<Mutex<Health>>,
    pub registry: Arc<Registry>,
}

struct InFlight {
    sent: Instant,
    header: Header,
    done: Callback,
}

struct Connection<'a> {
    peer: &'a Peer,
    /// The requests are ordered by transaction, and so by age.
    in_flight: BTreeMap<u64, InFlight>,
    next_transaction: u64,
    /// Both hold frames: a message after its length, in four big-endian bytes.
    outgoing: BytesMut,
    incoming: BytesMut,
}

impl Peer {
    fn refuses(&self, why: &str) -> ClusterError {
        ClusterError::Refused(format!("bookie {} {why}", self.id))
    }

    fn explain(&self, error: io::Error, tls: Option<&Tls>) -> ClusterError {
        if let Some(why) = tls.and_then(|tls| tls.explain(&error)) {
            return self.refuses(&why);
        }
        error.downcast().unwrap_or_else(|error| {
            ClusterError::Unavailable(format!("bookie {} does not answer ({error})", self.id))
        })
    }

    /// Asks in plain text to go on in TLS. Nothing else is ever sent before the handshake, whatever the answer.
    async fn start_tls(&self, stream: &mut TcpStream) -> io::Result<()> {
        let mut frame = BytesMut::new();
        put_frame(&Request::start_tls(), &mut frame);
        stream.write_all(&frame).await?;
        let mut answer = vec![0; check_frame_len(stream.read_u32().await?)?];
        stream.read_exact(&mut answer).await?;
        if Response::decode(&answer[..])?.status != status::OK {
            return Err(io::Error::other(
                self.refuses("has no TLS; set tlsProviderFactoryClass in its configuration"),
            ));
        }
        Ok(())
    }
}

fn put_frame(request: &Request, buffer: &mut BytesMut) {
    buffer.put_u32(request.encoded_len() as u32);
    request.encode(buffer).expect("the buffer grows");
}

fn check_frame_len(len: u32) -> io::Result<usize> {
    if len as usize > MAX_FRAME {
        return Err(io::Error::other("it does not speak BookKeeper's protocol"));
    }
    Ok(len as usize)
}

/// Empties `outgoing`, and the buffer that TLS keeps. If this is cancelled, `outgoing` has just what is left.
async fn send_all(to: &mut (impl AsyncWrite + Unpin), outgoing: &mut BytesMut) -> io::Result<()> {
    to.write_all_buf(outgoing).await?;
    to.flush().await
}

impl Connection<'_> {
    fn enqueue(&mut self, Job { mut request, done }: Job) {
        request.header.transaction = self.next_transaction;
        self.in_flight
            .insert(self.next_transaction, InFlight { sent: Instant::now(), header: request.header, done });
        self.next_transaction += 1;
        put_frame(&request, &mut self.outgoing);
    }

    fn deliver(&mut self) -> io::Result<()> {
        self.peer.health.lock().heard = Instant::now();
        while let Some(len) = self.incoming.first_chunk() {
            let len = check_frame_len(u32::from_be_bytes(*len))?;
            if self.incoming.len() < 4 + len {
                self.incoming.reserve(4 + len - self.incoming.len());
                break;
            }
            // From a slice, so that an entry that is kept does not keep this whole buffer.
            let response = Response::decode(&self.incoming[4..4 + len])?;
            self.incoming.advance(4 + len);
            // To an add or a fence, this status may also mean that the ledger has another password.
            if response.status == status::UNAUTHORIZED && response.header.operation == operation::BOOKIE_INFO
            {
                return Err(io::Error::other(self.peer.refuses(
                    "does not admit this client; it needs tls-ca, tls-key, and a tls-cert whose OU is one of its \
                     authorizedRoles",
                )));
            }
            if let Some(request) = self.in_flight.remove(&response.header.transaction) {
                (request.done)(Ok(response));
            }
        }
        Ok(())
    }

    /// A bookie that is silent, or is late with an add, has failed. One that is only late with reads still takes adds.
    fn fail_overdue_requests(&mut self) -> io::Result<()> {
        let is_silent = self.peer.health.lock().heard.elapsed() > TIMEOUT;
        let mut overdue = self.in_flight.values().take_while(|request| request.sent.elapsed() > TIMEOUT);
        if overdue.any(|request| is_silent || request.header.operation == operation::ADD) {
            return Err(io::ErrorKind::TimedOut.into());
        }
        let is_given_up = |_: &u64, request: &mut InFlight| {
            let limit =
                if request.header.operation == operation::BOOKIE_INFO { DISK_TIMEOUT } else { TIMEOUT };
            request.sent.elapsed() > limit
        };
        for (_, request) in self.in_flight.extract_if(.., is_given_up) {
            (request.done)(Err(ClusterError::Unavailable(format!(
                "bookie {} is slow to answer",
                self.peer.id
            ))));
        }
        Ok(())
    }

    /// Returns `Ok` when no more jobs can come.
    async fn serve(&mut self, jobs: &mut UnboundedReceiver<Job>) -> Result<()> {
        let Peer { id, registry, .. } = self.peer;
        registry.instance.check()?;
        let tls = Tls::load(&registry.zk.security)?;
        let Whereabouts { address, doubt } = registry.locate(id).await?;
        let outcome = self.connect_and_exchange(&address, tls.as_ref(), jobs).await;
        match (outcome.map_err(|error| self.peer.explain(error, tls.as_ref())), doubt) {
            (Err(ClusterError::Unavailable(why)), Some(doubt)) => {
                Err(ClusterError::Unavailable(format!("{why}; if it has moved, {doubt}")))
            }
            (outcome, _) => outcome,
        }
    }

    async fn connect_and_exchange(
        &mut self,
        address: &str,
        tls: Option<&Tls>,
        jobs: &mut UnboundedReceiver<Job>,
    ) -> io::Result<()> {
        let mut stream = timeout(TIMEOUT, TcpStream::connect(address)).await??;
        stream.set_nodelay(true)?;
        let Some(tls) = tls else { return self.exchange(stream, jobs).await };
        let handshake = async {
            self.peer.start_tls(&mut stream).await?;
            tls.handshake(address, stream).await
        };
        self.exchange(timeout(TIMEOUT, handshake).await??, jobs).await
    }

    async fn exchange(
        &mut self,
        stream: impl AsyncRead + AsyncWrite,
        jobs: &mut UnboundedReceiver<Job>,
    ) -> io::Result<()> {
        let instance = &self.peer.registry.instance;
        // The bookie was running before ZooKeeper gave this answer, so it is none of a later instance.
        instance.verify_async().await.map_err(io::Error::other)?;
        let (mut from, mut to) = tokio::io::split(stream);
        let mut clock = tokio::time::interval(TIMEOUT / 10);
        clock.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut has_unsent = true;
        loop {
            instance.check().map_err(io::Error::other)?;
            self.incoming.reserve(4096);
            tokio::select! {
                job = jobs.recv() => {
                    let Some(job) = job else { return Ok(()) };
                    self.enqueue(job);
                    has_unsent = true;
                }
                sent = send_all(&mut to, &mut self.outgoing), if has_unsent => {
                    sent?;
                    has_unsent = false;
                }
                read = from.read_buf(&mut self.incoming) => match read? {
                    0 => return Err(io::Error::other("it closed the connection")),
                    _ => self.deliver()?,
                },
                _ = clock.tick(), if !self.in_flight.is_empty() => self.fail_overdue_requests()?,
            }
        }
    }
}

/// Any error ends the connection and fails all that waits on it. The next job makes a new one.
pub async fn run(peer: Peer, mut jobs: UnboundedReceiver<Job>) {
    while let Some(first) = jobs.recv().await {
        let mut connection = Connection {
            peer: &peer,
            in_flight: BTreeMap::new(),
            // The request to start TLS has 0, and a bookie may answer that a second time.
            next_transaction: 1,
            outgoing: BytesMut::new(),
            incoming: BytesMut::new(),
        };
        connection.enqueue(first);
        let Err(error) = connection.serve(&mut jobs).await else { return };
        let mut failed: Vec<_> = connection.in_flight.into_values().map(|request| request.done).collect();
        while let Ok(job) = jobs.try_recv() {
            failed.push(job.done);
        }
        if !failed.is_empty() {
            peer.health.lock().note_failure(error.clone());
        }
        for done in failed {
            done(Err(error.clone()));
        }
    }
}
