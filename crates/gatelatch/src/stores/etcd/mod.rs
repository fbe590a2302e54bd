//! etcd, through its v3 API.

mod api;
mod channel;
mod checkup;
mod grpc;
mod leases;
mod lines;
mod pages;
mod records;
mod time;
mod watches;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::join_all;

use self::api::{Authenticate, KeyValue, LeaseRevoke, Put, Range, Request, RequestPut, Response};
use self::channel::{Channel, lacks_lease};
use self::leases::Leases;
use self::time::ClusterTime;
use self::watches::Watches;
use super::consensus::{
    self, Cluster, Directory, Endpoints, Lease, LeaseId, Members, Outcome, Roster, Step,
};
use super::tls::TlsOptions;
use super::url::{StoreUrl, invalid};
use crate::contract::*;
use crate::error::Result;

const DEFAULT_PORT: u16 = 2379;

struct Etcd {
    channel: Channel,
    members: Members,
    leases: Leases,
    watches: Watches,
    /// `None` if this host's clock is to be trusted.
    time: Option<ClusterTime>,
    prefix: String,
    request_timeout: Duration,
}

pub(super) async fn open(mut url: StoreUrl, context: Context) -> Result<Arc<dyn Store>> {
    let tls = TlsOptions::take(&mut url.options)?;
    let host_clock = url.options.read("clock", "cluster or host", |clock| match clock {
        "cluster" => Some(false),
        "host" => Some(true),
        _ => None,
    })?;
    url.options.finish()?;
    let addresses = url.addresses(DEFAULT_PORT)?;
    if !matches!(&*url.path, "" | "/") {
        return Err(invalid("etcd:// takes no path; keep names apart with ?prefix="));
    }
    let credentials = match (url.user, url.password) {
        (Some(name), Some(password)) => Some(Authenticate { name, password }),
        (None, None) => None,
        _ => return Err(invalid("etcd:// takes both a user and a password, or neither")),
    };
    let tls = tls.load(false)?;
    let mut grpc_tls = tls.clone();
    if let Some(tls) = &mut grpc_tls {
        Arc::make_mut(&mut tls.config).alpn_protocols = vec![b"h2".into()];
    }
    let members = Members::new(&addresses, tls.as_ref(), &context.settings);
    let endpoints = Endpoints::new(addresses, grpc_tls, &context.settings);
    let channel = Channel::new(endpoints, tls.is_some(), credentials);
    channel.login().await?;
    let roster = Arc::new(Roster::new(context.clone()));
    let etcd = Etcd {
        channel,
        members,
        leases: Leases::new(context.clock, context.settings.prefix.clone()),
        watches: Watches::new(roster.clone()),
        time: (host_clock != Some(true)).then(|| ClusterTime::new(context.clock)),
        prefix: context.settings.prefix.clone(),
        request_timeout: context.settings.request_timeout,
    };
    Ok(consensus::store(etcd, roster, context))
}

impl Etcd {
    /// etcd 3.4 holds a transaction to its quota only if it has a put at the top level, and ours
    /// are nested. So one that `grows` the store gets a put in the branch that is never taken.
    async fn transact(&self, requests: Vec<Request>, grows: bool) -> Result<(i64, Vec<Response>)> {
        let put = || RequestPut(Put { key: self.prefix.clone().into(), ..Put::default() });
        let result = self.channel.transact(requests, grows.then(put)).await;
        if result.as_ref().is_err_and(lacks_lease) {
            self.leases.doubt_all();
        }
        result
    }

    async fn lease_lasting(&self, life: Duration) -> Result<LeaseId> {
        self.leases.lasting(&self.channel, life, self.request_timeout).await
    }

    /// The keys of `range` that come after `from`, and the last of them if there are more.
    async fn page(
        &self,
        mut range: Range,
        from: Option<&str>,
    ) -> Result<(Vec<KeyValue>, Option<String>)> {
        if let Some(from) = from {
            range.key = percent_encoding::percent_decode_str(from).chain([0]).collect();
        }
        let reply = self.channel.call(&range).await?;
        let cursor = |last: &KeyValue| {
            percent_encoding::percent_encode(&last.key, percent_encoding::NON_ALPHANUMERIC)
                .to_string()
        };
        let next = reply.kvs.last().filter(|_| reply.more).map(cursor);
        Ok((reply.kvs, next))
    }
}

#[async_trait]
impl Cluster for Etcd {
    const MAX_LEASE: Duration = leases::LONGEST;

    fn directory(&self, name: &Name) -> Result<Directory> {
        Ok(self.line_directory(name).into())
    }

    async fn lease(&self, length: Duration) -> Result<Lease> {
        self.leases.for_claims(&self.channel, length).await
    }

    async fn extend(&self, lease: LeaseId) -> Result<Option<Lease>> {
        self.leases.extend(&self.channel, lease).await
    }

    fn is_alive(&self, lease: LeaseId) -> bool {
        self.leases.is_alive(lease)
    }

    async fn apply(&self, lease: Option<LeaseId>, steps: &[Step]) -> Answers<Outcome> {
        self.apply_steps(lease, steps).await
    }

    async fn watch(&self, directories: &[Directory]) -> Result<()> {
        self.watches.add(&self.channel, directories).await
    }

    async fn unwatch(&self, directories: &[Directory]) {
        self.watches.remove(directories).await;
    }

    async fn list_lines(&self, prefix: &str, from: Option<&str>) -> Result<Page<()>> {
        self.names(prefix, from).await
    }

    async fn access_records(&self, requests: &[RecordRequest]) -> Answers<RecordAnswer> {
        Ok(self.access(requests).await)
    }

    async fn list_records(&self, prefix: &str, from: Option<&str>) -> Result<Page<Stored>> {
        self.records(prefix, from).await
    }

    async fn checkup(&self, _lease: Duration) -> Result<Vec<Finding>> {
        Ok(self.findings().await)
    }

    async fn now(&self) -> Result<Duration> {
        let connection = self.channel.login().await?.connection;
        let Some(time) = &self.time else { return Ok(consensus::wall_clock()) };
        let date = || pages::date(&self.members, &connection.address);
        super::distrust::or_distrust(time.now(date), || connection.retire()).await
    }

    /// A lease with no keys ends by itself, which saves a short run one write.
    async fn close(&self, has_nodes: bool) {
        let revoke = |id| async move { self.channel.call(&LeaseRevoke { id }).await };
        join_all(self.leases.of_claims().into_iter().filter(|_| has_nodes).map(revoke)).await;
    }
}
