//! Free-form JSON columns. Values stay JSON text, so a 20-digit account number keeps every digit.

use std::{borrow::Cow, collections::BTreeMap, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::{ColumnName, Invalid, json, limits};

/// Any JSON values, by name. In a change they merge with the stored ones, and `null` removes one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(value_type = HashMap<String, serde_json::Value>, example = json!({"policy": "P-1881"}))]
pub struct Attributes(#[serde(deserialize_with = "json::unique_keys")] BTreeMap<ColumnName, Value>);

impl Attributes {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn names(&self) -> impl Iterator<Item = &ColumnName> {
        self.0.keys()
    }

    /// A value as filters see it: a string's content, or else its JSON.
    pub fn text(&self, name: &ColumnName) -> Option<Cow<'_, str>> {
        self.0.get(name).map(Value::text)
    }

    pub fn texts(&self) -> impl Iterator<Item = (&ColumnName, Cow<'_, str>)> {
        self.0.iter().map(|(name, value)| (name, value.text()))
    }

    /// What the limits count: the length as compact JSON, and 0 for none.
    pub fn bytes(&self) -> usize {
        let entries = self.0.iter().map(|(name, value)| name.as_str().len() + value.0.get().len() + 4);
        entries.sum::<usize>() + usize::from(!self.is_empty())
    }

    /// Adds a string from a form field or a parameter.
    pub fn add_text(&mut self, name: ColumnName, text: &str) -> Result<(), Invalid> {
        self.add(name, Value(serde_json::value::to_raw_value(text).expect("a string is JSON")))
    }

    /// Joins two parts of one request.
    pub fn add_all(&mut self, other: Self) -> Result<(), Invalid> {
        other.0.into_iter().try_for_each(|(name, value)| self.add(name, value))
    }

    fn add(&mut self, name: ColumnName, value: Value) -> Result<(), Invalid> {
        if self.0.get(&name).is_some_and(|earlier| *earlier != value) {
            return Err(Invalid(format!("the attribute {name} is given twice, with different values")));
        }
        self.0.insert(name, value);
        Ok(())
    }

    pub fn merge(&mut self, change: &Self) {
        for (name, value) in &change.0 {
            match value.0.get() {
                "null" => self.0.remove(name),
                _ => self.0.insert(name.clone(), value.clone()),
            };
        }
    }

    /// The names whose values differ between the two.
    pub fn differences(&self, other: &Self) -> Vec<ColumnName> {
        let changed = self.0.iter().filter(|(name, value)| other.0.get(name) != Some(value)).map(|(name, _)| name);
        let added = other.names().filter(|name| !self.0.contains_key(name));
        itertools::merge(changed, added).cloned().collect()
    }

    pub fn select(&self, columns: Option<&Columns>) -> Cow<'_, Self> {
        let Some(columns) = columns else { return Cow::Borrowed(self) };
        let chosen = columns.0.iter().filter_map(|name| Some((name.clone(), self.0.get(name)?.clone())));
        Cow::Owned(Self(chosen.collect()))
    }
}

/// Compact JSON text, so that layout makes no difference to equality or size.
#[derive(Clone, Debug)]
struct Value(Box<RawValue>);

impl Value {
    fn text(&self) -> Cow<'_, str> {
        let json = self.0.get();
        match json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            Some(content) if !content.contains('\\') => content.into(),
            Some(_) => serde_json::from_str::<String>(json).map_or(json.into(), Cow::Owned),
            None => json.into(),
        }
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        self.0.get() == other.0.get()
    }
}

/// Drops the white space of valid JSON and spells each string one way, leaving numbers as they were written.
fn compact(json: &str) -> Result<String, String> {
    let (mut output, mut rest, mut depth) = (String::with_capacity(json.len()), json, 0);
    while let Some(next) = rest.chars().next() {
        if next == '"' {
            let mut strings = serde_json::Deserializer::from_str(rest).into_iter::<serde_json::Value>();
            let string = strings.next().and_then(Result::ok).ok_or("a string holds half of a surrogate pair")?;
            output += &string.to_string();
            rest = &rest[strings.byte_offset()..];
            continue;
        }
        depth = depth + usize::from(matches!(next, '[' | '{')) - usize::from(matches!(next, ']' | '}'));
        if depth > limits::ATTRIBUTE_DEPTH {
            return Err(format!("the value is nested more than {} levels deep", limits::ATTRIBUTE_DEPTH));
        }
        if !next.is_ascii_whitespace() {
            output.push(next);
        }
        rest = &rest[next.len_utf8()..];
    }
    Ok(output)
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() { self.0.serialize(serializer) } else { self.0.get().serialize(serializer) }
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = if deserializer.is_human_readable() {
            compact(Box::<RawValue>::deserialize(deserializer)?.get()).map_err(de::Error::custom)?
        } else {
            String::deserialize(deserializer)?
        };
        RawValue::from_string(json).map(Self).map_err(de::Error::custom)
    }
}

/// The attributes that an answer should carry.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Columns(pub Vec<ColumnName>);

impl FromStr for Columns {
    type Err = Invalid;

    fn from_str(list: &str) -> Result<Self, Invalid> {
        list.split(',')
            .map(str::trim)
            .filter(|name| !name.is_empty())
            .map(str::parse)
            .collect::<Result<_, _>>()
            .map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(json: &str) -> Result<Attributes, Invalid> {
        json::parse(json.as_bytes(), "the test")
    }

    #[test]
    fn numbers_keep_every_digit_through_storage() {
        let attributes = parse(r#"{"account": 12345678901234567890123, "list": [ 1.50, "a b" ]}"#).unwrap();
        let stored: Attributes = postcard::from_bytes(&postcard::to_stdvec(&attributes).unwrap()).unwrap();
        let json = serde_json::to_string(&stored).unwrap();
        assert_eq!(json, r#"{"account":12345678901234567890123,"list":[1.50,"a b"]}"#);
        assert_eq!(stored.bytes(), json.len());
    }

    #[test]
    fn layout_and_escapes_make_no_difference() {
        assert_eq!(parse("\u{feff}{\r\n\"a\": [ \"\\u8bc1\" ]\r\n}").unwrap(), parse(r#"{"a":["证"]}"#).unwrap());
    }

    #[test]
    fn sixteen_levels_are_the_most() {
        let nested = |levels| format!(r#"{{"a":{}{}}}"#, "[".repeat(levels), "]".repeat(levels));
        assert!(parse(&nested(16)).is_ok());
        assert!(parse(&nested(17)).unwrap_err().0.contains("16 levels"));
    }

    #[test]
    fn a_repeated_key_is_refused() {
        assert!(parse(r#"{"a": 1, "a": 2}"#).unwrap_err().0.contains("twice"));
    }
}
