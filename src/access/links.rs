//! Signed links. They stand in for a token, for one URL and until a time, and are stored nowhere.

use std::{sync::Arc, time::Duration};

use data_encoding::{BASE64URL_NOPAD, HEXLOWER};
use serde::Serialize;

use super::{Caller, Tokens};
use crate::{
    error::{Refusal, Result},
    model::{Digest, Request, Time, TokenName},
    schema::Secret,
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

pub struct Link {
    /// Ends its URL.
    pub proof: String,
    /// Names it in the log, and gives nothing away.
    pub id: Arc<str>,
    pub expires_at: Time,
}

fn signature(secret: &Secret, target: &LinkTarget, until: Time, on_behalf_of: Option<&str>) -> blake3::Hash {
    let message = postcard::to_stdvec(&(LINK_DOMAIN, target, until, on_behalf_of)).expect("a link is plain data");
    blake3::keyed_hash(&secret.signing_key, &message)
}

fn id_of(signature: &[u8; 32]) -> Arc<str> {
    HEXLOWER.encode(&Digest::of(signature).0[..8]).into()
}

impl Caller {
    /// The link ends sooner where the token or its secret does.
    pub fn sign(&self, target: &LinkTarget, until: Time) -> Link {
        let expires_at = self.token.grant.expires_at.into_iter().chain(self.secret.until).fold(until, Ord::min);
        let on_behalf_of = self.actor.on_behalf_of.clone();
        let signature = signature(&self.secret, target, expires_at, on_behalf_of.as_deref()).into();
        let signed: Signed = (self.token.grant.name.clone(), expires_at, on_behalf_of, signature);
        let proof = BASE64URL_NOPAD.encode(&postcard::to_stdvec(&signed).expect("a link is plain data"));
        Link { proof, id: id_of(&signature), expires_at }
    }
}

impl Tokens {
    pub async fn caller_by_link(&self, signed: &str, target: &LinkTarget<'_>, request: Request) -> Result<Caller> {
        let refusal = || {
            Refusal::Unauthenticated
                .because("the link has expired, was altered, or was made with a token that is revoked")
        };
        let bytes = BASE64URL_NOPAD.decode(signed.as_bytes()).map_err(|_| refusal())?;
        let Ok(((name, until, on_behalf_of, stated), [])) = postcard::take_from_bytes::<Signed>(&bytes) else {
            return Err(refusal());
        };
        let name = name.as_str().parse().map_err(|_| refusal())?;
        let has_signed = |secret: &Secret| {
            signature(secret, target, until, on_behalf_of.as_deref()) == stated && self.clock.now() < until
        };
        let opened = self.open(&name, has_signed).await?.ok_or_else(refusal)?;
        Ok(Caller::new(opened, on_behalf_of, Request { link: Some(id_of(&stated)), ..request }))
    }
}
