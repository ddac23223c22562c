//! Proofs that stand in for a token, for one purpose and until a time. They are stored nowhere.

use std::{sync::Arc, time::Duration};

use data_encoding::BASE64URL_NOPAD;
use serde::Serialize;

use super::{Access, Error, Result, Token};
use crate::model::{Time, TokenName};

pub const MAX_LINK_LIFETIME: Duration = Duration::from_hours(7 * 24);
pub const SESSION_LIFETIME: Duration = Duration::from_hours(12);

#[derive(Serialize)]
pub enum Purpose<'a> {
    /// The web page's cookie.
    Session,
    /// Reading exactly this: a path's decoded segments, and its query.
    Link { path: Vec<Vec<u8>>, query: &'a str },
}

/// The token's name, the end of the proof's life, whom it was made for, and the signature.
type Proof = (TokenName, Time, Option<String>, [u8; 32]);

fn signature(token: &Token, purpose: &Purpose, until: Time, on_behalf_of: Option<&str>) -> blake3::Hash {
    let message = postcard::to_stdvec(&(purpose, until, on_behalf_of)).expect("a purpose is plain data");
    blake3::keyed_hash(&token.signing_key, &message)
}

impl Token {
    pub fn sign(&self, purpose: &Purpose, until: Time, on_behalf_of: Option<String>) -> String {
        let signature = signature(self, purpose, until, on_behalf_of.as_deref()).into();
        let proof: Proof = (self.grant.name.clone(), until, on_behalf_of, signature);
        BASE64URL_NOPAD.encode(&postcard::to_stdvec(&proof).expect("a proof is plain data"))
    }
}

impl Access {
    /// The token behind a proof, and whom the proof was made for.
    pub async fn verify(&self, proof: &str, purpose: &Purpose<'_>) -> Result<(Arc<Token>, Option<String>)> {
        let refusal = || {
            Error::Unauthenticated(match purpose {
                Purpose::Session => "the session has ended; sign in again",
                Purpose::Link { .. } => "the link has expired, was altered, or was made with a token that is revoked",
            })
        };
        let bytes = BASE64URL_NOPAD.decode(proof.as_bytes()).map_err(|_| refusal())?;
        let Ok(((name, until, on_behalf_of, stated), [])) = postcard::take_from_bytes::<Proof>(&bytes) else {
            return Err(refusal());
        };
        let token = self.find(&name.as_str().parse().map_err(|_| refusal())?).await?.ok_or_else(refusal)?;
        let is_good = signature(&token, purpose, until, on_behalf_of.as_deref()) == stated && self.vault.now() < until;
        is_good.then_some((token, on_behalf_of)).ok_or_else(refusal)
    }
}
