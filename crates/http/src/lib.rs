//! The one HTTP client, for sending profiles and for fetching debug files.
//!
//! Internal to unspool: this API changes without notice.

mod client;
mod error;
pub mod headers;
mod http2;
mod origin;
mod proxy;
mod tls;

pub use client::{Client, Failure, Timeouts};
pub use error::Error;
pub use origin::Origin;
pub use proxy::Proxies;
pub use tls::TlsFiles;
pub use ureq::Body;
pub use ureq::http::{HeaderMap, HeaderValue, Response, StatusCode, Uri};
