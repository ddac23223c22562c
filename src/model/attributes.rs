//! Free-form JSON columns. Values stay JSON text, so a 20-digit account number keeps every digit.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    str::FromStr,
    sync::Arc,
};

use itertools::{EitherOrBoth, Itertools};
use serde::{
    Deserialize, Deserializer, Serialize, Serializer, de,
    ser::{self, SerializeMap},
};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::{ColumnName, Invalid, json, limits};

/// Ends each name and each value. Neither a name nor JSON text can hold it.
const END: char = '\0';

/// Any JSON values, by name. In a change they merge with the stored ones, and `null` removes one.
#[derive(Clone, Debug, Default, PartialEq, ToSchema)]
#[schema(value_type = HashMap<String, serde_json::Value>, example = json!({"policy": "P-1881"}))]
pub struct Attributes(
    // Each name and its compact JSON, in name order. One text takes no more memory than the request that sent it,
    // and a clone shares it.
    Arc<str>,
);

impl Attributes {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns a value as filters see it: a string's content, or else its JSON.
    pub fn text(&self, name: &ColumnName) -> Option<Cow<'_, str>> {
        self.json(name.as_str()).map(text_of)
    }

    pub fn texts(&self) -> impl Iterator<Item = (&str, Cow<'_, str>)> {
        self.entries().map(|(name, json)| (name, text_of(json)))
    }

    /// Returns a value as compact JSON.
    pub fn json(&self, name: &str) -> Option<&str> {
        self.entries().find(|(found, _)| *found == name).map(|(_, json)| json)
    }

    /// Returns what the limits count: the length as compact JSON, and 0 for none.
    pub fn bytes(&self) -> usize {
        self.0.len() + 2 * self.count() + usize::from(!self.is_empty())
    }

    /// Adds a string from a form field or a parameter.
    pub fn add_text(&mut self, name: ColumnName, text: &str) -> Result<(), Invalid> {
        let json = serde_json::to_string(text).expect("a string is JSON");
        self.add_all(Self::of([(name.as_str(), json.as_str())]))
    }

    /// Joins two parts of one request.
    pub fn add_all(&mut self, other: Self) -> Result<(), Invalid> {
        if let Some(((name, _), _)) =
            self.beside(&other).filter_map(EitherOrBoth::both).find(|(ours, theirs)| ours != theirs)
        {
            return Err(Invalid(format!("the attribute {name:?} is given twice, with different values")));
        }
        *self = Self::of(self.beside(&other).map(EitherOrBoth::into_right));
        Ok(())
    }

    /// Tells whether merging these would set an attribute, and not only remove some.
    pub fn sets_any(&self) -> bool {
        self.entries().any(|(_, json)| json != "null")
    }

    pub fn merge(&mut self, change: &Self) {
        if !change.is_empty() {
            *self = Self::of(self.beside(change).map(EitherOrBoth::into_right).filter(|(_, json)| *json != "null"));
        }
    }

    /// Returns the names whose values differ between the two.
    pub fn differences(&self, other: &Self) -> Vec<ColumnName> {
        if self == other {
            return Vec::new();
        }
        let differing = self.beside(other).filter(|pair| pair.as_ref().left() != pair.as_ref().right());
        differing.map(|pair| ColumnName::stored(pair.into_left().0)).collect()
    }

    pub fn select(&self, columns: Option<&Columns>) -> Self {
        match columns {
            Some(Columns(chosen)) => Self::of(self.entries().filter(|(name, _)| chosen.contains(*name))),
            None => self.clone(),
        }
    }

    pub fn without(&self, is_left_out: impl Fn(&str) -> bool) -> Self {
        Self::of(self.entries().filter(|(name, _)| !is_left_out(name)))
    }

    /// The entries come in name order.
    pub(super) fn of<'a>(entries: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let mut text = String::new();
        for part in entries.into_iter().flat_map(<[&str; 2]>::from) {
            text.push_str(part);
            text.push(END);
        }
        if text.is_empty() { Self::default() } else { Self(text.into()) }
    }

    /// Returns each name with its value as compact JSON.
    pub fn entries(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.split_terminator(END).tuples()
    }

    fn count(&self) -> usize {
        self.0.bytes().filter(|byte| *byte == END as u8).count() / 2
    }

    /// Pairs the entries of the two by name.
    fn beside<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = EitherOrBoth<(&'a str, &'a str)>> {
        self.entries().merge_join_by(other.entries(), |ours, theirs| ours.0.cmp(theirs.0))
    }
}

pub(super) fn text_of(json: &str) -> Cow<'_, str> {
    match json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(content) if !content.contains('\\') => content.into(),
        Some(_) => serde_json::from_str::<String>(json).map_or(json.into(), Cow::Owned),
        None => json.into(),
    }
}

/// In rows, each value is a string that holds its JSON.
impl Serialize for Attributes {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        let is_json = output.is_human_readable();
        let mut map = output.serialize_map(Some(self.count()))?;
        for (name, json) in self.entries() {
            match is_json {
                true => {
                    map.serialize_entry(name, serde_json::from_str::<&RawValue>(json).map_err(ser::Error::custom)?)?
                }
                false => map.serialize_entry(name, json)?,
            }
        }
        map.end()
    }
}

impl<'de> Deserialize<'de> for Attributes {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        if input.is_human_readable() {
            let entries: BTreeMap<ColumnName, Compact> = json::unique_keys(input)?;
            Ok(Self::of(entries.iter().map(|(name, Compact(json))| (name.as_str(), json.as_str()))))
        } else {
            Vec::<(&str, &str)>::deserialize(input).map(Self::of)
        }
    }
}

/// Compact JSON text, so that layout makes no difference to equality or size.
struct Compact(String);

impl<'de> Deserialize<'de> for Compact {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let value = Box::<RawValue>::deserialize(input)?;
        json::compact(value.get(), limits::ATTRIBUTE_DEPTH).map(Self).map_err(de::Error::custom)
    }
}

/// The attributes that an answer should carry.
#[derive(Clone, Debug, Default)]
pub struct Columns(BTreeSet<Box<str>>);

impl Columns {
    pub fn names(&self) -> impl Iterator<Item = ColumnName> {
        self.0.iter().map(|name| ColumnName::stored(name))
    }
}

impl FromIterator<ColumnName> for Columns {
    fn from_iter<I: IntoIterator<Item = ColumnName>>(names: I) -> Self {
        Self(names.into_iter().map(|name| name.as_str().into()).collect())
    }
}

impl FromStr for Columns {
    type Err = Invalid;

    fn from_str(list: &str) -> Result<Self, Invalid> {
        list.split(',').map(str::trim).filter(|name| !name.is_empty()).map(ColumnName::from_str).collect()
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
