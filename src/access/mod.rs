//! Who may do what: tokens, their rights, and the signed links and page sessions that stand in for them.

mod grant;
mod signed;
mod tokens;

pub use grant::{Grant, Right, Scope};
pub use signed::{MAX_LINK_LIFETIME, Purpose, SESSION_LIFETIME};
pub use tokens::{Access, Token, new_secret};

use crate::vault;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The credential proves nothing.
    #[error("{0}")]
    Unauthenticated(&'static str),
    /// It proves too little.
    #[error("{0}")]
    Forbidden(String),
    #[error("there is no token {0}")]
    NoToken(crate::model::TokenName),
    #[error(transparent)]
    Vault(#[from] vault::Error),
}

pub type Result<T> = std::result::Result<T, Error>;
