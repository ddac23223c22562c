//! The encodings that names come in.

use std::{borrow::Cow, fmt, str::FromStr};

use encoding_rs::Encoding;
use oem_cp::code_table::DECODING_TABLE_CP_MAP as DOS_TABLES;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Invalid, quoted};

/// A text encoding, by one of its WHATWG labels or as a code page such as `cp437`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "String", into = "String")]
#[schema(value_type = String, example = "gbk")]
pub struct Charset(Table);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Table {
    Web(&'static Encoding),
    /// Windows still writes the names in a zip in one of these.
    Dos(u16),
}

impl Charset {
    pub const UTF_8: Self = Self(Table::Web(encoding_rs::UTF_8));

    pub fn decode(self, bytes: &[u8]) -> Result<String, Invalid> {
        let text = match self.0 {
            Table::Web(encoding) => {
                encoding.decode_without_bom_handling_and_without_replacement(bytes).map(String::from)
            }
            Table::Dos(page) => DOS_TABLES[&page].decode_string_checked(bytes),
        };
        text.ok_or_else(|| {
            let shown = bytes[..bytes.len().min(200)].escape_ascii();
            Invalid(format!("\"{shown}\" is not {self} text; pass its encoding as charset, such as ?charset=gbk"))
        })
    }

    /// A byte order mark overrides it. It also tells whether anything had to be replaced.
    pub fn decode_file(self, bytes: &[u8]) -> (Cow<'_, str>, bool) {
        let encoding = match self.0 {
            Table::Web(encoding) => encoding,
            Table::Dos(_) if Encoding::for_bom(bytes).is_some() => encoding_rs::UTF_8,
            Table::Dos(page) => {
                let text = DOS_TABLES[&page].decode_string_lossy(bytes);
                let is_malformed = text.contains(char::REPLACEMENT_CHARACTER);
                return (text.into(), is_malformed);
            }
        };
        let (text, _, is_malformed) = encoding.decode(bytes);
        (text, is_malformed)
    }
}

impl FromStr for Charset {
    type Err = Invalid;

    fn from_str(label: &str) -> Result<Self, Invalid> {
        let code_page = || {
            let label = label.trim().to_ascii_lowercase();
            let prefixed = ["cp", "ibm", "oem", "ms", "windows"].iter().find_map(|prefix| label.strip_prefix(prefix));
            let page = prefixed.unwrap_or(&label).trim_start_matches(['-', '_']).parse().ok()?;
            let web = codepage::to_encoding_no_replacement(page).map(Table::Web);
            web.or(DOS_TABLES.contains_key(&page).then_some(Table::Dos(page)))
        };
        let labelled = Encoding::for_label_no_replacement(label.as_bytes()).map(Table::Web);
        labelled.or_else(code_page).map(Self).ok_or_else(|| {
            let examples = "utf-8, gbk, shift_jis, windows-1252 or cp850";
            Invalid(format!("{} is not a charset; use one such as {examples}", quoted(label)))
        })
    }
}

impl TryFrom<String> for Charset {
    type Error = Invalid;

    fn try_from(label: String) -> Result<Self, Invalid> {
        label.parse()
    }
}

impl fmt::Display for Charset {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Table::Web(encoding) => formatter.write_str(&encoding.name().to_ascii_lowercase()),
            Table::Dos(page) => write!(formatter, "cp{page}"),
        }
    }
}

impl From<Charset> for String {
    fn from(charset: Charset) -> Self {
        charset.to_string()
    }
}
