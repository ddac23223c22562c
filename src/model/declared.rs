//! The attributes that a collection's policy declares, and what they ask of a write.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Attributes, ColumnName, Decimal, Invalid, Moment, attributes::text_of, quoted};

/// Types for a batch's attributes, by their names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(value_type = HashMap<String, DeclaredAttribute>, example = json!({"amount": {"type": "number"}}))]
pub struct Declared(pub BTreeMap<ColumnName, DeclaredAttribute>);

// Rows hold these two types as they are, so fields and variants can only be added at the end, with a new version.

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct DeclaredAttribute {
    #[serde(rename = "type")]
    pub kind: AttributeType,
    /// A new batch must have it, and no write may remove it.
    #[serde(default)]
    pub required: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum AttributeType {
    Text,
    Number,
    Date,
    Time,
    Boolean,
}

impl AttributeType {
    /// Returns the JSON to store for a value, or the form that it should have had.
    fn convert(self, json: &str) -> Result<String, &'static str> {
        let text = text_of(json);
        let text = text.trim();
        let as_string = |_| serde_json::to_string(text).expect("a string is JSON");
        let moment = |is_day: bool| Moment::parse(text).filter(|moment| matches!(moment, Moment::Day(_)) == is_day);
        match self {
            Self::Text => json.starts_with('"').then(|| json.into()).ok_or("a text; send it as a JSON string"),
            Self::Number => Decimal::parse(text).map(|_| Decimal::as_json(text)).ok_or("a number such as 1200.50"),
            Self::Date => moment(true).map(as_string).ok_or("a date such as 2026-03-04"),
            Self::Time => moment(false).map(as_string).ok_or("a time such as 2026-03-04T09:30:00+08:00"),
            Self::Boolean => {
                Some(text.to_ascii_lowercase()).filter(|word| word == "true" || word == "false").ok_or("true or false")
            }
        }
    }
}

impl Declared {
    /// Returns what a write sets, with each declared value in its type. A field that was left blank sets nothing.
    pub fn convert(&self, sent: &Attributes) -> Result<Attributes, Invalid> {
        if self.0.is_empty() {
            return Ok(sent.clone());
        }
        let mut converted = Vec::new();
        for (name, json) in sent.entries() {
            let Some(DeclaredAttribute { kind, required }) = self.0.get(name) else {
                converted.push((name, json.to_owned()));
                continue;
            };
            let value = match json {
                "null" if *required => return Err(Invalid(format!("the attribute {name:?} is required"))),
                "null" => json.into(),
                _ if text_of(json).trim().is_empty() && (*required || *kind != AttributeType::Text) => continue,
                _ => kind.convert(json).map_err(|form| {
                    Invalid(format!("the attribute {name:?} is {}, and must be {form}", quoted(&text_of(json))))
                })?,
            };
            converted.push((name, value));
        }
        Ok(Attributes::of(converted.iter().map(|(name, json)| (*name, json.as_str()))))
    }

    /// Checks the attributes that a new batch would have.
    pub fn check_complete(&self, attributes: &Attributes) -> Result<(), Invalid> {
        let lacking = self.0.iter().find(|(name, rule)| rule.required && attributes.json(name.as_str()).is_none());
        lacking.map_or(Ok(()), |(name, _)| Err(Invalid(format!("a new batch needs the attribute {name}"))))
    }
}
