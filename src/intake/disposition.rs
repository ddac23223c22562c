//! The `Content-Disposition` of a multipart part, in the dialects that clients speak.
//!
//! It is split as bytes and decoded afterwards: in GBK and Shift JIS a character can end in a backslash.

use percent_encoding::percent_decode;

use crate::model::{Charset, Invalid, quoted};

#[derive(Debug, PartialEq)]
pub struct Disposition {
    /// Left undecoded, since a file's field name does not matter.
    field: Vec<u8>,
    /// A relative path. Empty where a form had nothing chosen, and `None` for a plain field.
    pub file_name: Option<String>,
}

impl Disposition {
    pub fn parse(header: &[u8], charset: Charset) -> Result<Self, Invalid> {
        let parameters = parameters(header);
        let get = |wanted: &str| {
            parameters.iter().find(|(key, _)| key.eq_ignore_ascii_case(wanted.as_bytes())).map(|(_, value)| *value)
        };
        let file_name = match (get("filename*"), decode_continued(&parameters, charset)?, get("filename")) {
            (Some(extended), ..) => Some(decode_extended(extended)?),
            (None, None, Some(plain)) => Some(decode_plain(plain, charset)?),
            (None, continued, _) => continued,
        };
        Ok(Self { field: get("name").unwrap_or_default().into(), file_name: file_name.as_deref().map(relative_path) })
    }

    pub fn is_field(&self, name: &str) -> bool {
        self.field == name.as_bytes()
    }

    pub fn field(&self, charset: Charset) -> Result<String, Invalid> {
        decode_plain(&self.field, charset)
    }
}

/// Keys, and values without their quotes.
fn parameters(mut rest: &[u8]) -> Vec<(&[u8], &[u8])> {
    let mut parameters = Vec::new();
    while let Some(equals) = memchr::memchr(b'=', rest) {
        let key = rest[..equals].rsplit(|byte| *byte == b';').next().unwrap_or_default().trim_ascii();
        let after = rest[equals + 1..].trim_ascii_start();
        let (value, end) = match after.strip_prefix(b"\"") {
            Some(inside) => {
                let end = closing_quote(inside);
                (&inside[..end], end + 2)
            }
            None => {
                let end = memchr::memchr(b';', after).unwrap_or(after.len());
                (after[..end].trim_ascii_end(), end)
            }
        };
        parameters.push((key, value));
        rest = after.get(end..).unwrap_or_default();
    }
    parameters
}

/// Some clients escape a quote in a name and some do not, so the closing one is told by what follows it.
fn closing_quote(inside: &[u8]) -> usize {
    let closes = |position: &usize| match inside[position + 1..].trim_ascii_start() {
        [] => true,
        [b';', next @ ..] => {
            let next = next.trim_ascii_start();
            let key = next.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"*-_".contains(byte)).count();
            !inside[..*position].ends_with(b"\\") || next.get(key).is_none_or(|byte| *byte == b'=')
        }
        _ => false,
    };
    memchr::memchr_iter(b'"', inside).find(closes).unwrap_or(inside.len())
}

/// RFC 8187: `utf-8''%E8%AF%81.jpg`.
fn decode_extended(value: &[u8]) -> Result<String, Invalid> {
    let (charset, text) = split_extended(value)?;
    charset.decode(&percent_decode(text).collect::<Vec<u8>>())
}

fn split_extended(value: &[u8]) -> Result<(Charset, &[u8]), Invalid> {
    let [label, _language, text] = value.splitn(3, |byte| *byte == b'\'').collect::<Vec<_>>()[..] else {
        let shown = quoted(&String::from_utf8_lossy(value));
        return Err(Invalid(format!("filename*={shown} is not of the form utf-8''%E8%AF%81.jpg")));
    };
    Ok((if label.is_empty() { Charset::UTF_8 } else { String::from_utf8_lossy(label).parse()? }, text))
}

/// RFC 2231: `filename*0="rear "; filename*1*=bumper%2C.jpg`. A character can lie across two pieces.
fn decode_continued(parameters: &[(&[u8], &[u8])], mut charset: Charset) -> Result<Option<String>, Invalid> {
    let mut pieces = Vec::new();
    for (key, value) in parameters {
        let key = String::from_utf8_lossy(key).to_ascii_lowercase();
        let number = key.strip_prefix("filename*").and_then(|rest| rest.trim_end_matches('*').parse::<usize>().ok());
        pieces.extend(number.map(|number| (number, key.ends_with('*'), *value)));
    }
    pieces.sort_unstable();
    let mut bytes = Vec::new();
    for (expected, &(number, is_escaped, mut value)) in pieces.iter().enumerate() {
        if number != expected {
            return Err(Invalid(format!("a file's name is in pieces, and filename*{expected} is missing or repeated")));
        } else if number == 0 && is_escaped {
            (charset, value) = split_extended(value)?;
        }
        if is_escaped { bytes.extend(percent_decode(value)) } else { bytes.extend_from_slice(value) }
    }
    let is_plain = pieces.iter().all(|(_, is_escaped, _)| !is_escaped);
    (!pieces.is_empty())
        .then(|| if is_plain { decode_plain(&bytes, charset) } else { charset.decode(&bytes) })
        .transpose()
}

/// Browsers write a quote as `%22`, and escape nothing else.
fn decode_plain(value: &[u8], charset: Charset) -> Result<String, Invalid> {
    match encoded_words(value) {
        Some((charset, bytes)) => charset.decode(&bytes),
        None => Ok(charset.decode(value)?.replace("\\\"", "\"").replace("%22", "\"")),
    }
}

/// RFC 2047, as .NET and mail libraries write it: `=?utf-8?B?6K+BLmpwZw==?=`.
fn encoded_words(value: &[u8]) -> Option<(Charset, Vec<u8>)> {
    let mut charset = None;
    let mut bytes = Vec::new();
    for word in str::from_utf8(value).ok()?.split_ascii_whitespace() {
        let fields: Vec<&str> = word.strip_prefix("=?")?.strip_suffix("?=")?.splitn(3, '?').collect();
        charset = Some(fields[0].parse().ok()?);
        match fields[1..] {
            ["B" | "b", text] => bytes.extend(data_encoding::BASE64.decode(text.as_bytes()).ok()?),
            ["Q" | "q", text] => {
                bytes.extend(percent_decode(text.replace('%', "%25").replace('=', "%").replace('_', " ").as_bytes()));
            }
            _ => return None,
        }
    }
    Some((charset?, bytes))
}

/// A full path says where the file was on the client, and only its last part is the name.
fn relative_path(path: &str) -> String {
    let is_absolute =
        matches!(path.as_bytes(), [b'/' | b'\\', ..] | [b'A'..=b'Z' | b'a'..=b'z', b':', b'/' | b'\\', ..]);
    let parts: Vec<&str> = path.split(['/', '\\']).filter(|part| !matches!(*part, "" | ".")).collect();
    match parts.last() {
        Some(last) if is_absolute => (*last).into(),
        Some(_) => parts.join("/"),
        None => path.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(parameters: &[u8], charset: &str) -> Result<String, Invalid> {
        let header = [b"form-data; name=\"f\"; ", parameters].concat();
        Ok(Disposition::parse(&header, charset.parse().unwrap())?.file_name.unwrap())
    }

    #[test]
    fn each_client_dialect_gives_the_name_that_the_user_saw() {
        let cases = [
            (r#"filename="=?utf-8?B?6K+BLmpwZw==?="; filename*=utf-8''%E8%AF%81.jpg"#, "证.jpg"),
            (r#"filename*=UTF-8''%E8%AF%81.jpg; filename="???.jpg""#, "证.jpg"),
            (r#"filename*="gbk'zh'%D6%A4.jpg""#, "证.jpg"),
            (r#"filename="=?utf-8?B?6K+B?= =?utf-8?Q?_1=25.jpg?=""#, "证 1%.jpg"),
            (r#"FileName=plain.jpg"#, "plain.jpg"),
            (r#"filename="C:\tmp\a.jpg""#, "a.jpg"),
            (r#"filename="C:\\tmp\\a.jpg""#, "a.jpg"),
            (r#"filename="\\server\scans\a.jpg""#, "a.jpg"),
            (r#"filename="/home/scans/a.jpg""#, "a.jpg"),
            (r#"filename="sub\a.jpg""#, "sub/a.jpg"),
            (r#"filename="./a.jpg""#, "a.jpg"),
            (r#"filename="a%22b.jpg""#, "a\"b.jpg"),
            (r#"filename="a\"b\"; c.jpg""#, "a\"b\"; c.jpg"),
            (r#"filename="12" pipe.jpg""#, "12\" pipe.jpg"),
            (r#"filename="100%25.jpg""#, "100%25.jpg"),
            (r#"filename="a; filename=b.jpg""#, "a; filename=b.jpg"),
            (r#"filename="""#, ""),
        ];
        for (parameters, expected) in cases {
            assert_eq!(name(parameters.as_bytes(), "utf-8").unwrap(), expected, "{parameters}");
        }
    }

    #[test]
    fn a_legacy_name_needs_its_charset_and_keeps_its_last_byte() {
        assert_eq!(name(b"filename=\"\xd5\x5c.jpg\"", "gbk").unwrap(), "誠.jpg");
        assert_eq!(name(b"filename=\"\xd5\x5c\"; size=1", "gbk").unwrap(), "誠");
        assert!(name(b"filename=\"\xd5\x5c.jpg\"", "utf-8").unwrap_err().0.contains("charset"));
    }
}
