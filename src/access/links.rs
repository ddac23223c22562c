//! Signed links. They stand in for a token, for one URL and until a time, and are stored nowhere.

use std::time::Duration;

use data_encoding::BASE64URL_NOPAD;
use serde::Serialize;

use super::{Caller, Proof, Token, Tokens};
use crate::{
    error::{Refusal, Result},
    model::{Time, TokenName},
};

pub const MAX_LINK_LIFETIME: Duration = Duration::from_hours(7 * 24);
/// Starts every signed message, so that the key can sign other things too.
const LINK_DOMAIN: u8 = 1;

/// A path's decoded segments, and its query.
#[derive(Serialize)]
pub struct LinkTarget<'a> {
    pub path: Vec<Vec<u8>>,
    pub query: &'a str,
}

/// The token's name, the end of the link's life, whom it was made for, and the signature.
type Signed = (TokenName, Time, Option<String>, [u8; 32]);

impl Token {
    pub fn sign(&self, target: &LinkTarget, until: Time, on_behalf_of: Option<String>) -> String {
        let signature = self.signature(target, until, on_behalf_of.as_deref()).into();
        let signed: Signed = (self.grant.name.clone(), until, on_behalf_of, signature);
        BASE64URL_NOPAD.encode(&postcard::to_stdvec(&signed).expect("a link is plain data"))
    }

    fn signature(&self, target: &LinkTarget, until: Time, on_behalf_of: Option<&str>) -> blake3::Hash {
        let message = postcard::to_stdvec(&(LINK_DOMAIN, target, until, on_behalf_of)).expect("a link is plain data");
        blake3::keyed_hash(&self.signing_key, &message)
    }
}

impl Tokens {
    pub async fn caller_by_link(&self, signed: &str, target: &LinkTarget<'_>) -> Result<Caller> {
        let refusal = || {
            Refusal::Unauthenticated
                .because("the link has expired, was altered, or was made with a token that is revoked")
        };
        let bytes = BASE64URL_NOPAD.decode(signed.as_bytes()).map_err(|_| refusal())?;
        let Ok(((name, until, on_behalf_of, stated), [])) = postcard::take_from_bytes::<Signed>(&bytes) else {
            return Err(refusal());
        };
        let token = self.find(&name.as_str().parse().map_err(|_| refusal())?).await?.ok_or_else(refusal)?;
        let is_good = token.signature(target, until, on_behalf_of.as_deref()) == stated && self.clock.now() < until;
        is_good.then(|| Caller::new(token, on_behalf_of, Proof::Link)).ok_or_else(refusal)
    }
}
