/// A setting that cannot work. It never quotes a secret.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub(crate) String);

pub type Result<T> = std::result::Result<T, Error>;

macro_rules! error {
    ($($message:tt)*) => { $crate::error::Error(format!($($message)*)) };
}
pub(crate) use error;
