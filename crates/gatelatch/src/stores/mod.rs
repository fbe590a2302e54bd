//! The stores, and the choice among them by URL.

#[cfg(any(feature = "etcd", feature = "zookeeper"))]
mod consensus;
#[cfg(any(feature = "etcd", feature = "redis", feature = "zookeeper"))]
mod distrust;
#[cfg(feature = "etcd")]
mod etcd;
pub mod line;
pub mod memory;
#[cfg(feature = "mysql")]
pub mod mysql;
#[cfg(feature = "postgres")]
pub mod postgres;
#[cfg(feature = "redis")]
mod redis;
#[cfg(any(feature = "sqlite", feature = "postgres", feature = "mysql"))]
mod sql;
#[cfg(feature = "sqlite")]
mod sqlite;
#[cfg(feature = "tls")]
pub mod tls;
pub mod url;
#[cfg(feature = "zookeeper")]
mod zookeeper;

use std::sync::Arc;

use self::url::{StoreUrl, invalid};
use crate::contract::{Context, Store};
use crate::error::Result;

/// Opens the store that `url` names, on the current runtime. The caller has taken
/// [`Options::settings`](url::Options::settings) out of the URL and put them in `context`.
pub async fn open(url: StoreUrl, context: Context) -> Result<Arc<dyn Store>> {
    match url.scheme.as_str() {
        "memory" => memory::open(url, context),
        #[cfg(feature = "redis")]
        scheme if feature_for(scheme) == Some("redis") => redis::open(url, context).await,
        #[cfg(feature = "sqlite")]
        "local" | "sqlite" => sqlite::open(url, context).await,
        #[cfg(feature = "etcd")]
        "etcd" => etcd::open(url, context).await,
        #[cfg(feature = "zookeeper")]
        "zookeeper" => zookeeper::open(url, context).await,
        #[cfg(feature = "postgres")]
        "postgres" | "postgresql" => postgres::open(url, context).await,
        #[cfg(feature = "mysql")]
        "mysql" | "mariadb" => mysql::open(url, context).await,
        scheme => Err(invalid(match feature_for(scheme) {
            Some(feature) => format!("this build lacks the Cargo feature {feature:?}"),
            None => format!("there is no store {scheme:?}; the schemes are {}", schemes()),
        })),
    }
}

/// Each scheme with the Cargo feature that brings it.
#[rustfmt::skip]
const SCHEMES: &[(&str, &str)] = &[
    ("etcd", "etcd"),
    ("zookeeper", "zookeeper"),
    ("local", "sqlite"),
    ("sqlite", "sqlite"),
    ("postgres", "postgres"),
    ("postgresql", "postgres"),
    ("mysql", "mysql"),
    ("mariadb", "mysql"),
    ("redis", "redis"),
    ("rediss", "redis"),
    ("redis+unix", "redis"),
    ("redis+sentinel", "redis"),
    ("rediss+sentinel", "redis"),
    ("redis+cluster", "redis"),
    ("rediss+cluster", "redis"),
    ("redis+quorum", "redis"),
    ("rediss+quorum", "redis"),
];

fn feature_for(scheme: &str) -> Option<&'static str> {
    SCHEMES.iter().find(|(known, _)| *known == scheme).map(|&(_, feature)| feature)
}

fn schemes() -> String {
    SCHEMES.iter().fold("memory".into(), |list, (scheme, _)| format!("{list}, {scheme}"))
}
