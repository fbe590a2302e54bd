//! gRPC calls on one HTTP/2 connection.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use h2::client::{ResponseFuture, SendRequest};
use h2::{RecvStream, SendStream};
use http::{HeaderMap, HeaderValue};
use percent_encoding::percent_decode;
use prost::Message;
use tokio::sync::watch;

use super::api::Call;
use crate::error::{Error, Result};
use crate::party::printable;
use crate::stores::consensus::{Stream, Task, broken};
use crate::stores::distrust::or_distrust;
use crate::stores::url::Address;

const WINDOW_BYTES: u32 = 8 << 20;
const FRAME_HEADER_BYTES: usize = 5;

/// Why a call failed.
pub enum Failure {
    /// The server answered with this gRPC status and message.
    Status(u32, String),
    Transport(Error),
}

/// A connection to one member. It closes when its last user lets go.
pub struct Connection {
    pub address: Address,
    scheme: &'static str,
    sender: SendRequest<Bytes>,
    retired: watch::Sender<bool>,
    driver: Task,
}

/// The messages that a call gets.
pub struct Replies {
    address: Address,
    response: Option<ResponseFuture>,
    body: Option<RecvStream>,
    buffer: BytesMut,
}

impl Connection {
    /// Returns once the member has answered.
    pub async fn open(address: Address, stream: Stream, secure: bool) -> Result<Self> {
        let mut builder = h2::client::Builder::new();
        builder.initial_window_size(WINDOW_BYTES).initial_connection_window_size(WINDOW_BYTES);
        let handshake = builder.enable_push(false).handshake(stream).await;
        let (sender, mut connection) = handshake.map_err(|cause| failed(&address, &cause))?;
        let mut pings = connection.ping_pong().ok_or(Error::Closed)?;
        let greeting = tokio::select! {
            biased;
            ended = &mut connection => Some(ended.err()),
            pong = pings.ping(h2::Ping::opaque()) => pong.err().map(Some),
        };
        if let Some(cause) = greeting {
            return Err(match cause.map(|cause| failed(&address, &cause)) {
                Some(refusal @ Error::Refused(_)) => refusal,
                _ => Error::Unreachable(format!(
                    "{address} hung up: check that it is etcd's client port, and whether it \
                     wants TLS or a client certificate"
                )),
            });
        }
        let driver = Task::spawn(async move { drop(connection.await) });
        let scheme = if secure { "https" } else { "http" };
        Ok(Self { address, scheme, sender, retired: watch::Sender::new(false), driver })
    }

    pub fn is_usable(&self) -> bool {
        !*self.retired.borrow() && !self.driver.is_finished()
    }

    /// Keeps new calls off this connection. Those in flight go on.
    pub fn retire(&self) {
        self.retired.send_replace(true);
    }

    pub async fn retired(&self) {
        self.retired.subscribe().wait_for(|retired| *retired).await.ok();
    }

    /// Sends one message and awaits one.
    pub async fn call<C: Call>(
        &self,
        request: &C,
        token: Option<&HeaderValue>,
    ) -> Result<C::Reply, Failure> {
        let exchange = async {
            let (mut sender, mut replies) = self.start::<C>(token).await?;
            // If the server has ended the call already, its reply says why.
            sender.send_data(frame(request), true).ok();
            let reply = replies.next().await?;
            while replies.next::<()>().await?.is_some() {}
            reply.ok_or_else(|| replies.unexpected("no reply"))
        };
        or_distrust(exchange, || self.retire()).await
    }

    /// Opens a call, to which the caller sends [`frame`]s.
    pub async fn start<C: Call>(
        &self,
        token: Option<&HeaderValue>,
    ) -> Result<(SendStream<Bytes>, Replies), Failure> {
        let mut request =
            http::Request::post(format!("{}://{}{}", self.scheme, self.address, C::PATH))
                .header("content-type", "application/grpc")
                .header("te", "trailers")
                // A member that is cut off from its leader then fails calls, and does not sit on them.
                .header("hasleader", "true");
        if let Some(token) = token {
            request = request.header("token", token);
        }
        let request =
            request.body(()).map_err(|cause| Failure::Transport(broken(&self.address, &cause)))?;
        let sender = self.sender.clone().ready().await;
        let (response, sender) = sender
            .and_then(|mut sender| sender.send_request(request, false))
            .map_err(|cause| Failure::Transport(failed(&self.address, &cause)))?;
        let (address, response) = (self.address.clone(), Some(response));
        Ok((sender, Replies { address, response, body: None, buffer: BytesMut::new() }))
    }
}

impl Replies {
    /// The next message; `None` when the call has ended well.
    pub async fn next<M: Message + Default>(&mut self) -> Result<Option<M>, Failure> {
        let transport = |cause| Failure::Transport(failed(&self.address, &cause));
        if let Some(response) = self.response.take() {
            let (head, body) = response.await.map_err(transport)?.into_parts();
            if !head.status.is_success() {
                return Err(self.unexpected(&format!("HTTP status {}", head.status)));
            }
            status(&head.headers)?;
            self.body = Some(body);
        }
        loop {
            if let Some(message) = unframe(&mut self.buffer) {
                return M::decode(message).map(Some).or(Err(self.unexpected("a malformed reply")));
            }
            let Some(body) = &mut self.body else { return Ok(None) };
            let Some(data) = body.data().await.transpose().map_err(transport)? else {
                let trailers = body.trailers().await.map_err(transport)?;
                self.body = None;
                return status(&trailers.unwrap_or_default()).map(|()| None);
            };
            body.flow_control().release_capacity(data.len()).map_err(transport)?;
            self.buffer.extend_from_slice(&data);
        }
    }

    fn unexpected(&self, what: &str) -> Failure {
        Failure::Transport(Error::Unreachable(format!("{} sent {what}", self.address)))
    }
}

/// A message as gRPC sends it: not compressed, and after its length.
pub fn frame(message: &impl Message) -> Bytes {
    let length = message.encoded_len();
    let mut frame = BytesMut::with_capacity(FRAME_HEADER_BYTES + length);
    frame.put_u8(0);
    frame.put_u32(length as u32);
    message.encode_raw(&mut frame);
    frame.freeze()
}

fn unframe(buffer: &mut BytesMut) -> Option<Bytes> {
    let length = buffer.get(1..FRAME_HEADER_BYTES)?.get_u32() as usize;
    (buffer.len() - FRAME_HEADER_BYTES >= length).then(|| {
        buffer.advance(FRAME_HEADER_BYTES);
        buffer.split_to(length).freeze()
    })
}

fn status(headers: &HeaderMap) -> Result<(), Failure> {
    let code = headers.get("grpc-status").and_then(|code| code.to_str().ok()?.parse().ok());
    let Some(code @ 1..) = code else { return Ok(()) };
    let message = headers.get("grpc-message").map_or(&[][..], HeaderValue::as_bytes);
    Err(Failure::Status(code, printable(&percent_decode(message).decode_utf8_lossy())))
}

fn failed(address: &Address, cause: &h2::Error) -> Error {
    match cause.get_io() {
        Some(cause) => broken(address, cause),
        None => broken(address, cause),
    }
}
