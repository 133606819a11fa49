//! The messages that bookies exchange, as far as this client uses them, and the bytes of an entry.

use bytes::{BufMut, Bytes};
use prost::Message;

use super::{EntryEnd, Packing};

/// The SHA-1 of `ledger` and an empty password (`DigestManager.generateMasterKey`).
const MASTER_KEY: &[u8; 20] =
    b"\x85\x0b\xf1\x07\x1c\x5e\x3d\x8c\x24\x23\x56\x76\xf8\x81\x6a\xe0\xcb\xe2\xf1\x4f";
/// This entry id stands for the last entry that the bookie has.
pub const LAST: i64 = -1;

/// The codes in a request.
pub mod operation {
    pub const READ: i32 = 1;
    pub const ADD: i32 = 2;
    pub const BOOKIE_INFO: i32 = 8;
    pub const START_TLS: i32 = 9;
}

/// The codes in a response.
pub mod status {
    pub const OK: i32 = 0;
    pub const NO_LEDGER: i32 = 402;
    pub const NO_ENTRY: i32 = 403;
    pub const UNAUTHORIZED: i32 = 502;
    pub const FENCED: i32 = 504;
    pub const READ_ONLY: i32 = 505;
    pub const TOO_MANY_REQUESTS: i32 = 506;
}

#[derive(Clone, Copy, Message)]
pub struct Header {
    #[prost(int32, required, tag = 1)]
    version: i32,
    #[prost(int32, required, tag = 2)]
    pub operation: i32,
    #[prost(uint64, required, tag = 3)]
    pub transaction: u64,
    /// A bookie that is read-only for lack of space still takes adds that have one.
    #[prost(uint32, optional, tag = 4)]
    priority: Option<u32>,
}

#[derive(Clone, Message)]
pub struct Request {
    #[prost(message, required, tag = 1)]
    pub header: Header,
    #[prost(message, optional, tag = 100)]
    read: Option<Access>,
    #[prost(message, optional, tag = 101)]
    add: Option<Access>,
    #[prost(message, optional, tag = 105)]
    info: Option<InfoRequest>,
    #[prost(message, optional, tag = 106)]
    start_tls: Option<()>,
}

/// A read and an add share their fields' numbers.
#[derive(Clone, Message)]
struct Access {
    #[prost(int64, required, tag = 1)]
    ledger: i64,
    #[prost(int64, required, tag = 2)]
    entry: i64,
    #[prost(bytes = "bytes", optional, tag = 3)]
    master_key: Option<Bytes>,
    #[prost(bytes = "bytes", optional, tag = 4)]
    body: Option<Bytes>,
    /// 1 makes a read fence the ledger, and an add pass the fence.
    #[prost(int32, optional, tag = 100)]
    flag: Option<i32>,
}

#[derive(Clone, Message)]
struct InfoRequest {
    #[prost(int64, optional, tag = 1)]
    wanted: Option<i64>,
}

#[derive(Message)]
pub struct Response {
    #[prost(message, required, tag = 1)]
    pub header: Header,
    #[prost(int32, required, tag = 2)]
    pub status: i32,
    #[prost(message, optional, tag = 100)]
    read: Option<ReadResponse>,
    #[prost(message, optional, tag = 105)]
    pub disk: Option<Disk>,
}

#[derive(Message)]
struct ReadResponse {
    #[prost(bytes = "bytes", optional, tag = 4)]
    body: Option<Bytes>,
}

#[derive(Clone, Copy, Message)]
pub struct Disk {
    #[prost(uint64, tag = 2)]
    pub total: u64,
    #[prost(uint64, tag = 3)]
    pub free: u64,
}

impl Disk {
    pub fn used(self) -> u64 {
        self.total.saturating_sub(self.free)
    }

    pub fn usage(self) -> f64 {
        self.used() as f64 / self.total.max(1) as f64
    }
}

impl Request {
    fn new(operation: i32, urgent: bool) -> Request {
        let header = Header { version: 3, operation, transaction: 0, priority: urgent.then_some(100) };
        Request { header, ..Request::default() }
    }

    pub fn read(ledger: u64, entry: i64, fence: bool) -> Request {
        let read = Access {
            ledger: ledger as i64,
            entry,
            master_key: fence.then_some(Bytes::from_static(MASTER_KEY)),
            body: None,
            flag: fence.then_some(1),
        };
        Request { read: Some(read), ..Request::new(operation::READ, fence) }
    }

    pub fn add(ledger: u64, entry: &Entry, recovering: bool, urgent: bool) -> Request {
        let add = Access {
            ledger: ledger as i64,
            entry: entry.end.entry,
            master_key: Some(Bytes::from_static(MASTER_KEY)),
            body: Some(entry.body.clone()),
            flag: recovering.then_some(1),
        };
        Request { add: Some(add), ..Request::new(operation::ADD, urgent || recovering) }
    }

    /// An urgent read of a ledger that nobody has. A bookie serves those ahead of other reads, from memory.
    pub fn ping() -> Request {
        Request {
            header: Request::new(operation::READ, true).header,
            ..Request::read(i64::MAX as u64, 0, false)
        }
    }

    pub fn start_tls() -> Request {
        Request { start_tls: Some(()), ..Request::new(operation::START_TLS, false) }
    }

    /// Asks for the size of the bookie's disks, and how much is free.
    pub fn disk() -> Request {
        const TOTAL_BYTES: i64 = 1;
        const FREE_BYTES: i64 = 2;
        Request {
            info: Some(InfoRequest { wanted: Some(TOTAL_BYTES | FREE_BYTES) }),
            ..Request::new(operation::BOOKIE_INFO, false)
        }
    }
}

/// What a bookie said to a read.
pub enum ReadOutcome {
    Entry(Entry),
    /// It does not have the entry, which is not the same as failing to read it.
    Absent,
    /// What it has fails its digest, or is another entry.
    Corrupt,
    /// It could not tell, for this reason.
    Unknown(String),
}

impl ReadOutcome {
    pub fn of(reply: super::Result<Response>, ledger: u64, entry: i64, packing: Packing) -> ReadOutcome {
        match reply {
            Ok(Response { status: status::OK, read, .. }) => read
                .and_then(|read| Entry::verify(ledger, read.body?, packing))
                .filter(|found| entry == LAST || found.end.entry == entry)
                .map_or(ReadOutcome::Corrupt, ReadOutcome::Entry),
            Ok(Response { status: status::NO_ENTRY | status::NO_LEDGER, .. }) => ReadOutcome::Absent,
            Ok(other) => ReadOutcome::Unknown(format!("a bookie answers a read with error {}", other.status)),
            Err(error) => ReadOutcome::Unknown(error.to_string()),
        }
    }
}

/// Four big-endian numbers (ledger, entry, last add confirmed, length so far), a CRC32C of those and
/// the rest, and the data as its [`Packing`] stores it (`DigestManager`).
#[derive(Clone)]
pub struct Entry {
    pub end: EntryEnd,
    /// The last entry that its writer knew to be confirmed. In a copy that AutoRecovery made, that is a later one.
    pub confirmed: i64,
    body: Bytes,
    data: Bytes,
}

fn digest(numbers: &[u8], stored: &[u8]) -> u32 {
    crc32c::crc32c_append(crc32c::crc32c(numbers), stored)
}

impl Entry {
    const NUMBERS: usize = 32;
    const HEAD: usize = Entry::NUMBERS + 4;

    /// The entry after `previous`.
    pub fn new(ledger: u64, previous: EntryEnd, confirmed: i64, data: Bytes, packing: Packing) -> Entry {
        let end = EntryEnd { entry: previous.entry + 1, length: previous.length + data.len() as u64 };
        let mut body = Vec::new();
        for number in [ledger as i64, end.entry, confirmed, end.length as i64] {
            body.put_i64(number);
        }
        body.resize(Entry::HEAD, 0);
        packing.pack(&data, &mut body);
        let digest = digest(&body[..Entry::NUMBERS], &body[Entry::HEAD..]);
        body[Entry::NUMBERS..Entry::HEAD].copy_from_slice(&digest.to_be_bytes());
        Entry { end, confirmed, body: body.into(), data }
    }

    fn verify(ledger: u64, body: Bytes, packing: Packing) -> Option<Entry> {
        let (numbers, rest) = body.split_first_chunk::<{ Entry::NUMBERS }>()?;
        let (stored_digest, stored) = rest.split_first_chunk()?;
        if u32::from_be_bytes(*stored_digest) != digest(numbers, stored) {
            return None;
        }
        let [stored_ledger, entry, confirmed, length] =
            [0, 1, 2, 3].map(|at| i64::from_be_bytes(numbers.as_chunks().0[at]));
        let data = packing.unpack(body.slice(Entry::HEAD..))?;
        let is_valid = stored_ledger == ledger as i64 && entry >= 0 && length >= data.len() as i64;
        is_valid.then_some(Entry { end: EntryEnd { entry, length: length as u64 }, confirmed, body, data })
    }

    pub fn data(&self) -> &Bytes {
        &self.data
    }

    /// The end of the entry before.
    pub fn start(&self) -> EntryEnd {
        EntryEnd { entry: self.end.entry - 1, length: self.end.length - self.data().len() as u64 }
    }
}

/// For the fuzzer: takes `bytes` for a response, an entry, a login and a ledger's node.
#[cfg(any(test, fuzzing))]
pub fn decode_all_ways(bytes: &[u8]) {
    let _ = Response::decode(bytes).map(|response| ReadOutcome::of(Ok(response), 1, LAST, Packing::Plain));
    let _ = Entry::verify(1, Bytes::copy_from_slice(bytes), Packing::Plain).map(|entry| entry.start());
    let _ = Packing::Zstd.unpack(Bytes::copy_from_slice(bytes));
    let _ = super::secrets::Login::parse(&String::from_utf8_lossy(bytes));
    let _ = super::metadata::Metadata::parse(1, bytes).map(|metadata| metadata.write_set(7).count());
}
