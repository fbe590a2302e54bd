//! A store with the client's time limit and retry rule around its calls.

use std::collections::BTreeMap;
use std::future::Future;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;

use super::dispatch::back_off;
use crate::contract::{
    Answers, ClientId, Clock, Commuter, Entry, Name, Page, Profile, Settings, Store, one_each,
};
use crate::duration::format_duration;
use crate::error::{Error, Result};

/// One client's way to its store.
pub(crate) struct Link {
    pub store: Arc<dyn Store>,
    pub profile: Profile,
    pub settings: Settings,
    pub client: ClientId,
    pub clock: Clock,
    /// The runtime that the store's connections live on.
    pub runtime: Handle,
    /// Runs the tasks that callers wait for.
    pub commuter: Commuter,
}

pub(super) fn silent_for(limit: Duration) -> Error {
    Error::Unreachable(format!("no answer within {}", format_duration(limit)))
}

async fn within<T>(limit: Duration, call: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(limit, call).await.unwrap_or_else(|_| Err(silent_for(limit)))
}

/// Awaits a batch of `count` items and gives exactly one result for each.
pub(super) async fn answers<T>(
    limit: Duration,
    count: usize,
    call: impl Future<Output = Answers<T>>,
) -> Vec<Result<T>> {
    one_each(within(limit, call).await, count)
}

/// Whether the store answered any item, if only to refuse it.
pub(super) fn reached<T>(answers: &[Result<T>]) -> bool {
    answers.is_empty() || answers.iter().any(|answer| !matches!(answer, Err(Error::Unreachable(_))))
}

impl Link {
    /// The time after which every attempt at one call has failed.
    pub fn patience(&self) -> Duration {
        self.settings.request_timeout.saturating_mul(self.settings.retries.saturating_add(1))
    }

    /// Makes a call that is safe to repeat, from any runtime.
    pub async fn call<T, Fut>(
        &self,
        call: impl Fn(Arc<dyn Store>) -> Fut + Send + 'static,
    ) -> Result<T>
    where
        T: Send + 'static,
        Fut: Future<Output = Result<T>> + Send,
    {
        let store = self.store.clone();
        let Settings { request_timeout, retries, .. } = self.settings;
        let attempts = async move {
            let mut failures = 0;
            loop {
                let attempt = call(store.clone());
                match within(request_timeout, attempt).await {
                    Err(Error::Unreachable(_)) if failures < retries => failures += 1,
                    result => return result,
                }
                back_off(failures).await;
            }
        };
        self.runtime.spawn(attempts).await.unwrap_or(Err(Error::Closed))
    }

    /// Collects all pages of a listing.
    pub async fn list<T, Fut>(
        &self,
        prefix: &str,
        page: fn(Arc<dyn Store>, String, Option<String>) -> Fut,
    ) -> Result<BTreeMap<Name, T>>
    where
        T: Send + 'static,
        Fut: Future<Output = Result<Page<T>>> + Send + 'static,
    {
        let mut items = Vec::new();
        let mut from = None;
        loop {
            let prefix = prefix.to_owned();
            let page = self.call(move |store| page(store, prefix.clone(), from.clone())).await?;
            items.extend(page.items);
            from = page.next;
            if from.is_none() {
                return Ok(items.into_iter().collect());
            }
        }
    }

    /// The claims of one name.
    pub async fn line(&self, name: &Name) -> Result<Vec<Entry>> {
        let name = name.clone();
        self.call(move |store| {
            let name = name.clone();
            async move { store.line(&name).await }
        })
        .await
    }

    /// The claims of every name that starts with `prefix`.
    pub async fn lines(&self, prefix: &str) -> Result<BTreeMap<Name, Vec<Entry>>> {
        self.list(prefix, |store, prefix, from| async move {
            store.list_lines(&prefix, from.as_deref()).await
        })
        .await
    }

    /// Revokes one claim. Naming it keeps a repeated request from hitting the next holder.
    pub async fn revoke(&self, name: &Name, id: &str, at_once: bool) -> Result<()> {
        let target = (name.clone(), id.to_owned());
        self.call(move |store| {
            let (name, id) = target.clone();
            async move { store.revoke(&name, &id, at_once).await }
        })
        .await
    }
}
