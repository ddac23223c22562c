//! A 256-bit hash: hex in JSON, raw bytes in rows.

use std::{fmt, str::FromStr};

use utoipa::ToSchema;

use super::{Invalid, quoted};

/// 64 hex digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, ToSchema)]
#[schema(value_type = String, example = "af1349b9f5f9a1a6a0404dea36dcc9499bcb25c9adc112b7cc9a93cae41f3262")]
pub struct Digest(pub [u8; 32]);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        blake3::hash(bytes).into()
    }
}

impl From<blake3::Hash> for Digest {
    fn from(hash: blake3::Hash) -> Self {
        Self(hash.into())
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(data_encoding::HEXLOWER.encode_mut_str(&self.0, &mut [0; 64]))
    }
}

impl FromStr for Digest {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let hash = blake3::Hash::from_hex(text);
        hash.map(Self::from).map_err(|_| Invalid(format!("{} is not a checksum of 64 hex digits", quoted(text))))
    }
}

super::text_in_json!(Digest);
