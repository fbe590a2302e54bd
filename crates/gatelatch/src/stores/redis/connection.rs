//! One connection, over TCP, TLS or a Unix socket.

use std::fmt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::future::{AbortHandle, FutureExt, abortable};
use redis::aio::{MultiplexedConnection, SendError};
use redis::{
    AsyncConnectionConfig, Cmd, FromRedisValue, InfoDict, Pipeline, ProtocolVersion, PushInfo,
    PushKind, RedisConnectionInfo, RedisResult, Value,
};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};

use super::errors::explain;
use super::script::malformed;
use crate::contract::{Commuter, Context};
use crate::error::{Error, Result};
use crate::stores::distrust::or_distrust;
use crate::stores::tls::Tls;
use crate::stores::url::Address;

const KEEP_ALIVE: Duration = Duration::from_secs(30);

/// Where a server listens.
#[derive(Clone, PartialEq, Eq)]
pub(super) enum Endpoint {
    Tcp(Address),
    Unix(PathBuf),
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => write!(f, "{path:?}"),
        }
    }
}

/// What arrives on a connection unasked.
pub(super) enum Event<'a> {
    Message { channel: &'a [u8], text: &'a [u8] },
    Closed,
}

/// Makes connections with one set of credentials.
#[derive(Clone)]
pub(super) struct Dialer {
    login: RedisConnectionInfo,
    tls: Option<Tls>,
    commuter: Commuter,
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

impl Dialer {
    pub fn new(
        user: Option<&str>,
        password: Option<&str>,
        database: u32,
        tls: Option<Tls>,
        context: &Context,
    ) -> Self {
        let mut login = RedisConnectionInfo::default()
            .set_db(database.into())
            .set_protocol(ProtocolVersion::RESP3)
            .set_skip_set_lib_name();
        if let Some(user) = user {
            // The client library sends no user name without a password, and would act as `default`.
            login = login.set_username(user).set_password("");
        }
        if let Some(password) = password {
            login = login.set_password(password);
        }
        Self { login, tls, commuter: context.commuter.clone() }
    }

    pub async fn dial(
        &self,
        endpoint: &Endpoint,
        hear: impl Fn(Event<'_>) + Send + Sync + 'static,
    ) -> Result<Connection> {
        // Until the driver is a task of its own, nothing would tell the socket of a move.
        let _at_home = self.commuter.anchor();
        let broken = Arc::new(AtomicBool::new(false));
        let flag = broken.clone();
        let on_push = move |push: PushInfo| {
            match (push.kind, &push.data[..]) {
                (PushKind::Disconnection, _) => {
                    flag.store(true, Ordering::Release);
                    hear(Event::Closed);
                }
                (
                    PushKind::Message | PushKind::SMessage,
                    [Value::BulkString(channel), Value::BulkString(text)],
                ) if !flag.load(Ordering::Acquire) => hear(Event::Message { channel, text }),
                _ => {}
            }
            Ok::<_, SendError>(())
        };
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(None)
            .set_push_sender(on_push);
        let stream = self.open(endpoint).await.map_err(|cause| explain(endpoint, &cause.into()))?;
        let (inner, driver) = MultiplexedConnection::new_with_config(&self.login, stream, config)
            .await
            .map_err(|cause| explain(endpoint, &cause))?;
        let (task, driver) = abortable(driver);
        self.commuter.spawn(task.map(drop));
        Ok(Connection { endpoint: endpoint.clone(), inner, broken, driver })
    }

    async fn open(&self, endpoint: &Endpoint) -> std::io::Result<Box<dyn Stream>> {
        let Address { host, port } = match endpoint {
            Endpoint::Unix(path) => {
                return Ok(Box::new(self.commuter.socket(UnixStream::connect(path).await?)));
            }
            Endpoint::Tcp(address) => address,
        };
        let tcp = TcpStream::connect((host.as_str(), *port)).await?;
        tcp.set_nodelay(true)?;
        socket2::SockRef::from(&tcp)
            .set_tcp_keepalive(&socket2::TcpKeepalive::new().with_time(KEEP_ALIVE))?;
        let tcp = self.commuter.socket(tcp);
        Ok(match &self.tls {
            Some(tls) => Box::new(tls.connect(host, tcp).await?),
            None => Box::new(tcp),
        })
    }
}

pub(super) struct Connection {
    pub endpoint: Endpoint,
    inner: MultiplexedConnection,
    broken: Arc<AtomicBool>,
    driver: AbortHandle,
}

impl Connection {
    pub fn is_broken(&self) -> bool {
        self.broken.load(Ordering::Acquire)
    }

    /// Makes the next call use another connection.
    pub fn give_up(&self) {
        self.broken.store(true, Ordering::Release);
    }

    pub async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        self.read(self.send(command).await?)
    }

    /// Converts a reply, which may be an error.
    pub fn read<T: FromRedisValue>(&self, reply: Value) -> Result<T> {
        redis::from_redis_value(self.check(reply)?).map_err(|_| malformed())
    }

    pub fn check(&self, reply: Value) -> Result<Value> {
        match reply {
            Value::ServerError(cause) => Err(explain(&self.endpoint, &cause.into())),
            reply => Ok(reply),
        }
    }

    pub async fn info(&self, section: &str) -> Result<InfoDict> {
        self.query(redis::cmd("INFO").arg(section)).await.map_err(|error| match error {
            Error::Refused(why) => Error::Refused(format!(
                "{why}; INFO is needed to see restarts, replicas and the eviction policy"
            )),
            other => other,
        })
    }

    /// Sends one command. An error from the server comes back as a value.
    pub async fn send(&self, command: &Cmd) -> Result<Value> {
        self.exchange(self.inner.clone().send_packed_command(command)).await
    }

    /// Has the server write the next command's messages to other clients before its reply. Redis
    /// writes first to the client that it last began to answer, and each write takes about half as
    /// long as a script.
    pub async fn answer_last(&self) -> Result<()> {
        static PING: LazyLock<Cmd> =
            LazyLock::new(|| redis::cmd("PING").set_no_response(true).take());
        self.send(&PING).await.map(drop)
    }

    /// Sends commands with no others between them, and returns one reply for each.
    pub async fn send_all(&self, commands: &Pipeline) -> Result<Vec<Value>> {
        self.exchange(self.inner.clone().send_packed_commands(commands, 0, commands.len())).await
    }

    async fn exchange<T>(&self, call: impl Future<Output = RedisResult<T>>) -> Result<T> {
        or_distrust(call, || self.give_up()).await.map_err(|cause| {
            self.give_up();
            explain(&self.endpoint, &cause)
        })
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

/// The first word of a reply that is an error.
pub(super) fn error_code(reply: &Value) -> Option<&str> {
    if let Value::ServerError(error) = reply { Some(error.code()) } else { None }
}
