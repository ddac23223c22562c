//! Reading the JSON that clients send.

use std::{collections::BTreeMap, fmt, marker::PhantomData};

use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeOwned, MapAccess, Visitor},
};

use super::Invalid;

/// Parses one JSON object. An error names the field; `what` names the document.
pub fn parse<T: DeserializeOwned>(bytes: &[u8], what: &str) -> Result<T, Invalid> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    if malformed {
        return Err(Invalid(format!("{what} is not UTF-8 text; save it as UTF-8")));
    }
    // serde would also fill a struct from an array, by position.
    if !text.trim_start().starts_with('{') {
        return Err(Invalid(format!("{what} must be a JSON object, which starts with {{")));
    }
    let mut deserializer = serde_json::Deserializer::from_str(&text);
    let parsed = serde_path_to_error::deserialize(&mut deserializer).map_err(|error| error.to_string());
    let whole = parsed.and_then(|value| deserializer.end().map(|()| value).map_err(|error| error.to_string()));
    whole.map_err(|cause| Invalid(format!("{what} is not valid: {}", &cause[..cause.floor_char_boundary(1000)])))
}

/// Drops the white space of valid JSON and spells each string one way, leaving numbers as they were written.
pub(super) fn compact(json: &str, max_depth: usize) -> Result<String, String> {
    let mut output = String::with_capacity(json.len());
    let mut rest = json;
    let mut depth = 0;
    while let Some(next) = rest.chars().next() {
        if next == '"' {
            let mut strings = serde_json::Deserializer::from_str(rest).into_iter::<serde_json::Value>();
            let string = strings.next().and_then(Result::ok).ok_or("a string holds half of a surrogate pair")?;
            output += &string.to_string();
            rest = &rest[strings.byte_offset()..];
            continue;
        }
        depth = depth + usize::from(matches!(next, '[' | '{')) - usize::from(matches!(next, ']' | '}'));
        if depth > max_depth {
            return Err(format!("the value is nested more than {max_depth} levels deep"));
        }
        if !next.is_ascii_whitespace() {
            output.push(next);
        }
        rest = &rest[next.len_utf8()..];
    }
    Ok(output)
}

/// Tells `null`, which clears a field, from an absent key, which leaves it alone.
pub fn nullable<'de, T: Deserialize<'de>, D: Deserializer<'de>>(input: D) -> Result<Option<Option<T>>, D::Error> {
    Option::deserialize(input).map(Some)
}

/// A list that is refused as soon as it is longer than any batch.
pub fn bounded<'de, T: Deserialize<'de>, D: Deserializer<'de>>(input: D) -> Result<Vec<T>, D::Error> {
    struct Bounded<T>(PhantomData<T>);

    impl<'de, T: Deserialize<'de>> Visitor<'de> for Bounded<T> {
        type Value = Vec<T>;

        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            formatter.write_str("a list")
        }

        fn visit_seq<A: de::SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
            let mut list = Vec::new();
            while let Some(item) = items.next_element()? {
                if list.len() == super::limits::FILES {
                    return Err(de::Error::custom(format!("more than {} items", list.len())));
                }
                list.push(item);
            }
            Ok(list)
        }
    }

    input.deserialize_seq(Bounded(PhantomData))
}

/// A map that refuses a repeated key, where serde would keep the last one in silence.
pub fn unique_keys<'de, K, V, D>(input: D) -> Result<BTreeMap<K, V>, D::Error>
where
    K: Deserialize<'de> + Ord + fmt::Display,
    V: Deserialize<'de>,
    D: Deserializer<'de>,
{
    struct Unique<K, V>(PhantomData<(K, V)>);

    impl<'de, K: Deserialize<'de> + Ord + fmt::Display, V: Deserialize<'de>> Visitor<'de> for Unique<K, V> {
        type Value = BTreeMap<K, V>;

        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            formatter.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
            let mut map = BTreeMap::new();
            while let Some((key, value)) = entries.next_entry()? {
                if map.contains_key(&key) {
                    return Err(de::Error::custom(format!("the key {key} appears twice")));
                }
                if map.len() == super::limits::FILES {
                    return Err(de::Error::custom(format!("more than {} keys", map.len())));
                }
                map.insert(key, value);
            }
            Ok(map)
        }
    }

    input.deserialize_map(Unique(PhantomData))
}

/// A list, or one text that stands for the list of itself.
pub fn one_or_many<'de, L: DeserializeOwned, D: Deserializer<'de>>(input: D) -> Result<L, D::Error> {
    let list = match serde_json::Value::deserialize(input)? {
        one @ serde_json::Value::String(_) => vec![one].into(),
        list => list,
    };
    serde_json::from_value(list).map_err(de::Error::custom)
}
