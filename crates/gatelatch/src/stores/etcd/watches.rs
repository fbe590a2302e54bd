//! All watches of one client, on one stream.

use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use h2::SendStream;
use tokio::sync::{Mutex, mpsc};

use super::api::{EventType, Range, Watch, WatchCancel, WatchChange, WatchCreate, WatchResponse};
use super::channel::{Channel, Login, explain};
use super::grpc::{Failure, Replies, frame};
use crate::error::{Error, Result};
use crate::stores::consensus::{Directory, Roster, Task};
use crate::stores::distrust::or_distrust;

/// The gRPC status for a watch that etcd turns down.
const FAILED_PRECONDITION: u32 = 9;

pub struct Watches {
    roster: Arc<Roster>,
    stream: Mutex<Option<WatchStream>>,
}

struct WatchStream {
    login: Login,
    requests: SendStream<Bytes>,
    ids: HashMap<Directory, i64>,
    last_id: i64,
    /// One for each watch that was asked for, in order. It closes when the stream has ended.
    created: mpsc::UnboundedReceiver<Result<(), Failure>>,
    _listener: Task,
}

/// Reports the end of the stream, however that comes.
struct Listener(Arc<Roster>);

impl Drop for Listener {
    fn drop(&mut self) {
        self.0.on_watches_lost();
    }
}

impl Watches {
    pub fn new(roster: Arc<Roster>) -> Self {
        Self { roster, stream: Mutex::new(None) }
    }

    pub async fn add(&self, channel: &Channel, directories: &[Directory]) -> Result<()> {
        let mut present = self.stream.lock().await;
        // It is put back only after success, so that no half-made watch remains.
        let mut stream = match present.take().filter(|stream| !stream.created.is_closed()) {
            Some(stream) => stream,
            None => self.open(channel.login().await?).await?,
        };
        let login = stream.login.clone();
        match or_distrust(stream.add(directories), || login.connection.retire()).await {
            Ok(()) => *present = Some(stream),
            Err(Failure::Status(_, why)) if channel.wants_login(&why) => {
                channel.login_again(&login).await?;
                return Err(Error::Unreachable(why));
            }
            // A stream keeps the token that it began with, and etcd calls an old one a lack of
            // permission. The next stream has the present token.
            Err(Failure::Status(FAILED_PRECONDITION, why)) if stream.is_reused(directories) => {
                return Err(Error::Unreachable(why));
            }
            Err(failure) => return Err(explain(&login.connection, failure)),
        }
        Ok(())
    }

    pub async fn remove(&self, directories: &[Directory]) {
        let Some(stream) = &mut *self.stream.lock().await else { return };
        for watch_id in directories.iter().filter_map(|directory| stream.ids.remove(directory)) {
            let cancel = Watch::from(WatchChange::CancelRequest(WatchCancel { watch_id }));
            stream.requests.send_data(frame(&cancel), false).ok();
        }
    }

    async fn open(&self, login: Login) -> Result<WatchStream> {
        let connection = login.connection.clone();
        let call = connection.start::<Watch>(login.token.as_ref()).await;
        let (requests, replies) = call.map_err(|failure| explain(&connection, failure))?;
        let (confirm, created) = mpsc::unbounded_channel();
        let listener = Listener(self.roster.clone());
        let listener = Task::spawn(async move {
            tokio::select! {
                () = connection.retired() => {}
                Err(failure) = listener.listen(replies, &confirm) => drop(confirm.send(Err(failure))),
            }
        });
        let ids = HashMap::default();
        Ok(WatchStream { login, requests, ids, last_id: 0, created, _listener: listener })
    }
}

impl WatchStream {
    /// Watches start at the present revision. One from an earlier revision would get its events
    /// only when etcd next catches up such watches, which it does every 100 ms.
    async fn add(&mut self, directories: &[Directory]) -> Result<(), Failure> {
        let first_id = self.last_id;
        for directory in directories {
            if !self.ids.contains_key(directory) {
                self.last_id += 1;
                self.ids.insert(directory.clone(), self.last_id);
                let Range { key, range_end, .. } = Range::under(&format!("{directory}/"));
                let create = WatchCreate { key, range_end, watch_id: self.last_id };
                let create = Watch::from(WatchChange::CreateRequest(create));
                self.requests.send_data(frame(&create), false).ok();
            }
        }
        for _ in first_id..self.last_id {
            self.created.recv().await.ok_or_else(ended)??;
        }
        Ok(())
    }

    fn is_reused(&self, directories: &[Directory]) -> bool {
        self.last_id > directories.len() as i64
    }
}

fn ended() -> Failure {
    Failure::Transport(Error::Unreachable("the stream of watches has ended".into()))
}

impl Listener {
    /// Ends only with a failure.
    async fn listen(
        &self,
        mut replies: Replies,
        created: &mpsc::UnboundedSender<Result<(), Failure>>,
    ) -> Result<(), Failure> {
        loop {
            self.hear(replies.next().await?.ok_or_else(ended)?, created)?;
        }
    }

    fn hear(
        &self,
        reply: WatchResponse,
        created: &mpsc::UnboundedSender<Result<(), Failure>>,
    ) -> Result<(), Failure> {
        // A watch that fell behind a compaction has missed events.
        if reply.compact_revision != 0 || reply.created && reply.canceled {
            let why = format!("a watch was cancelled: {}", reply.cancel_reason.escape_debug());
            return Err(Failure::Status(FAILED_PRECONDITION, why));
        }
        if reply.created {
            created.send(Ok(())).ok();
        }
        let mut removed = Vec::new();
        for event in &reply.events {
            let Some(kv) = &event.kv else { continue };
            match str::from_utf8(&kv.key).ok().and_then(|key| key.rsplit_once('/')) {
                Some(node) if event.r#type() == EventType::Delete => removed.push(node),
                Some((line, _)) if kv.mod_revision != kv.create_revision => {
                    self.0.on_rewritten(line)
                }
                _ => {}
            }
        }
        self.0.on_removed(&removed);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::contract::{Clock, Context, Settings};

    #[tokio::test]
    async fn a_compacted_watch_ends_the_stream_and_a_cancelled_one_does_not() {
        let (context, _hints) = Context::new(Settings::default(), Clock::Boot).unwrap();
        let listener = Listener(Arc::new(Roster::new(context)));
        let goes_on = |compact_revision| {
            let reply =
                WatchResponse { canceled: true, compact_revision, ..WatchResponse::default() };
            listener.hear(reply, &mpsc::unbounded_channel().0).is_ok()
        };
        assert!(goes_on(0) && !goes_on(7));
    }
}
