/// A setting that cannot work, found before anything is sent. It never quotes a secret.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub(crate) String);

pub type Result<T> = std::result::Result<T, Error>;

impl From<unspool_http::Error> for Error {
    fn from(error: unspool_http::Error) -> Self {
        Self(error.to_string())
    }
}

macro_rules! error {
    ($($message:tt)*) => { $crate::error::Error(format!($($message)*)) };
}
pub(crate) use error;
