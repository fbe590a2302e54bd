//! One connection to one server. Requests go out as they are made, and are answered in order.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::{BufMut, Bytes};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::{Instant, timeout, timeout_at};

use super::pulse::Pulse;
use super::wire::{Code, Reader, Writer, kind};
use crate::contract::{Clock, Moment};
use crate::error::{Error, Result};
use crate::stores::consensus::{Roster, Stream, Task, broken};
use crate::stores::distrust::or_distrust;
use crate::stores::url::Address;

const LONGEST_FRAME: u32 = 256 << 20;

const EVENT_XID: i32 = -1;
const PING_XID: i32 = -2;
const AUTH_XID: i32 = -4;
const NODE_DELETED: i32 = 2;
const NODE_DATA_CHANGED: i32 = 3;

/// What a server needs to resume a session. It has no `Debug`, on purpose.
#[derive(Clone)]
pub struct Ticket {
    /// 0 asks for a new session.
    pub id: i64,
    pub timeout: Duration,
    password: Bytes,
}

type ReplySender = oneshot::Sender<(Code, Reader)>;
type Request = (i32, Writer, ReplySender);

pub struct Connection {
    pub address: Address,
    requests: mpsc::UnboundedSender<Request>,
    shared: Arc<Shared>,
    _driver: Task,
}

struct Shared {
    roster: Arc<Roster>,
    clock: Clock,
    pulse: Mutex<Pulse>,
    has_watches: AtomicBool,
    closed: AtomicBool,
    closing: Notify,
    /// The xid of each request that was sent and not yet answered.
    pending: Mutex<VecDeque<(i32, ReplySender)>>,
}

impl Ticket {
    /// Asks for a new session.
    pub fn new(timeout: Duration) -> Self {
        Self { id: 0, timeout, password: Bytes::from_static(&[0; 16]) }
    }
}

impl Connection {
    /// Starts or resumes a session; `None` if it has expired.
    pub async fn open(
        address: Address,
        mut stream: Stream,
        ticket: &Ticket,
        digest: Option<&str>,
        roster: Arc<Roster>,
        clock: Clock,
    ) -> Result<Option<(Self, Ticket)>> {
        let sent = clock.now();
        let greeting = greet(&mut stream, ticket, digest).await;
        let greeting = greeting.map_err(|cause| match cause.kind() {
            io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset => {
                Error::Unreachable(format!(
                    "{address} hung up: it may have no quorum or too many connections, or may \
                     want TLS or a client certificate"
                ))
            }
            io::ErrorKind::PermissionDenied => Error::Refused(format!("{address}: {cause}")),
            _ => broken(&address, &cause),
        });
        let Some(ticket) = greeting? else { return Ok(None) };
        let (has_watches, closed, closing, pending) = Default::default();
        let pulse = Mutex::new(Pulse::new(ticket.timeout, sent));
        let shared =
            Arc::new(Shared { roster, clock, pulse, has_watches, closed, closing, pending });
        let (requests, outbox) = mpsc::unbounded_channel();
        let driver = Task::spawn(shared.clone().drive(stream, outbox, ticket.timeout));
        Ok(Some((Self { address, requests, shared, _driver: driver }, ticket)))
    }

    pub fn is_usable(&self) -> bool {
        !self.shared.closed.load(Ordering::SeqCst)
    }

    /// The earliest end of the session, once a write that is sent after this has succeeded.
    pub fn session_lasts_until(&self) -> Moment {
        self.shared.pulse.lock().lasts_until(self.shared.clock.now())
    }

    pub fn close(&self) {
        self.shared.close();
    }

    /// From now on, the end of this connection is the end of the watches.
    pub fn carry_watches(&self) {
        self.shared.has_watches.store(true, Ordering::SeqCst);
    }

    /// Sends a request at once. The reply need not be awaited, but one that is given up on
    /// half-way closes the connection.
    pub fn send(&self, kind: i32, body: Writer) -> impl Future<Output = Result<(Code, Reader)>> {
        let (sender, reply) = oneshot::channel();
        self.requests.send((kind, body, sender)).ok();
        async move {
            let lost = |_| Error::Unreachable(format!("{}: the connection was lost", self.address));
            or_distrust(reply, || self.close()).await.map_err(lost)
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.close();
    }
}

impl Shared {
    fn close(&self) {
        self.closed.store(true, Ordering::SeqCst);
        self.closing.notify_one();
        if self.has_watches.swap(false, Ordering::SeqCst) {
            self.roster.on_watches_lost();
        }
    }

    async fn drive(
        self: Arc<Self>,
        stream: Stream,
        mut outbox: mpsc::UnboundedReceiver<Request>,
        session_timeout: Duration,
    ) {
        let (input, output) = tokio::io::split(stream);
        tokio::select! {
            biased;
            () = self.closing.notified() => {}
            _ = self.read(input, session_timeout * 2 / 3) => {}
            _ = self.write(output, &mut outbox) => {}
        }
        self.close();
        self.pending.lock().clear();
    }

    async fn write(
        &self,
        mut output: impl AsyncWrite + Unpin,
        outbox: &mut mpsc::UnboundedReceiver<Request>,
    ) -> io::Result<()> {
        let (mut requests, mut xid) = (Vec::new(), 0);
        let interval = self.pulse.lock().interval();
        let mut next_ping = Instant::now() + interval;
        loop {
            if timeout_at(next_ping, outbox.recv_many(&mut requests, usize::MAX)).await == Ok(0) {
                return Ok(());
            }
            let mut bytes = Vec::new();
            if Instant::now() >= next_ping {
                next_ping = Instant::now() + interval;
                self.pulse.lock().on_ping(self.clock.now());
                put_request(&mut bytes, PING_XID, kind::PING, &Writer::default());
            }
            for (kind, body, reply) in requests.drain(..) {
                xid = xid % i32::MAX + 1;
                put_request(&mut bytes, xid, kind, &body);
                self.pending.lock().push_back((xid, reply));
            }
            output.write_all(&bytes).await?;
            output.flush().await?;
        }
    }

    async fn read(&self, input: impl AsyncRead + Unpin, silence: Duration) -> Option<()> {
        let mut input = BufReader::with_capacity(64 * 1024, input);
        loop {
            let mut frame = timeout(silence, read_frame(&mut input)).await.ok()?.ok()?;
            let (xid, _zxid, code) = (frame.int()?, frame.long()?, Code(frame.int()?));
            match xid {
                PING_XID => self.pulse.lock().on_pong(self.clock.now()),
                EVENT_XID => self.hear(frame)?,
                _ => {
                    let (_, reply) = self.pending.lock().pop_front_if(|(sent, _)| *sent == xid)?;
                    reply.send((code, frame)).ok();
                }
            }
        }
    }

    fn hear(&self, mut event: Reader) -> Option<()> {
        let (kind, _state, path) = (event.int()?, event.int()?, event.text()?);
        match (kind, path.rsplit_once('/')) {
            (NODE_DELETED, Some(node)) => self.roster.on_removed(&[node]),
            (NODE_DATA_CHANGED, Some((directory, _))) => self.roster.on_rewritten(directory),
            _ => {}
        }
        Some(())
    }
}

async fn greet(
    stream: &mut Stream,
    ticket: &Ticket,
    digest: Option<&str>,
) -> io::Result<Option<Ticket>> {
    let millis = i32::try_from(ticket.timeout.as_millis()).unwrap_or(i32::MAX);
    // The last zxid seen is given as 0. Reads here follow a write, so a server that lags does no
    // harm, while a real zxid would shut this client out of an ensemble that was set up anew.
    let hello = Writer::default().int(0).long(0).int(millis).long(ticket.id);
    let hello = hello.buffer(&ticket.password).flag(false);
    let mut reply = exchange(stream, &Writer::default().buffer(hello.0).0).await?;
    let mut welcome = || Some((reply.int()?, reply.int()?, reply.long()?, reply.buffer()?));
    let (_protocol, millis, id, password) = welcome().ok_or_else(not_zookeeper)?;
    let Ok(millis @ 1..) = u64::try_from(millis) else { return Ok(None) };
    if let Some(digest) = digest {
        let (mut bytes, body) = (Vec::new(), Writer::default().int(0).buffer("digest"));
        put_request(&mut bytes, AUTH_XID, kind::AUTH, &body.buffer(digest));
        let mut reply = exchange(stream, &bytes).await?;
        if (reply.int(), reply.long(), reply.int()).2 != Some(Code::OK.0) {
            let why = "authentication failed: it does not take digest credentials";
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, why));
        }
    }
    Ok(Some(Ticket { id, timeout: Duration::from_millis(millis), password }))
}

async fn exchange(stream: &mut Stream, bytes: &[u8]) -> io::Result<Reader> {
    stream.write_all(bytes).await?;
    stream.flush().await?;
    read_frame(stream).await
}

fn put_request(bytes: &mut Vec<u8>, xid: i32, kind: i32, body: &Writer) {
    bytes.put_u32(8 + body.0.len() as u32);
    bytes.put_i32(xid);
    bytes.put_i32(kind);
    bytes.put_slice(&body.0);
}

async fn read_frame(input: &mut (impl AsyncRead + Unpin)) -> io::Result<Reader> {
    let length = input.read_u32().await?;
    if length > LONGEST_FRAME {
        return Err(not_zookeeper());
    }
    let mut frame = vec![0; length as usize];
    input.read_exact(&mut frame).await?;
    Ok(Reader(frame.into()))
}

fn not_zookeeper() -> io::Error {
    io::Error::other("its reply is not ZooKeeper's: check the port, and whether it wants TLS")
}
