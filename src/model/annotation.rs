//! What is derived from a file, and a condition on that.

use std::{collections::HashMap, fmt, str::FromStr};

use jiff::tz::TimeZone;
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::value::RawValue;
use unicode_normalization::UnicodeNormalization;
use utoipa::ToSchema;

use super::{AnnotationKind, ColumnName, Condition, Invalid, Verdict, json, limits, quoted};

/// A JSON object of up to 1 MiB. Its keys keep their order, and its numbers every digit.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[schema(value_type = HashMap<String, serde_json::Value>, example = json!({"text": "Invoice 4711"}))]
pub struct Annotation(Box<RawValue>);

impl Annotation {
    /// Takes back what [`Self::as_str`] gave. It returns `None` if that is no longer JSON.
    pub fn stored(bytes: Vec<u8>) -> Option<Self> {
        RawValue::from_string(String::from_utf8(bytes).ok()?).ok().map(Self)
    }

    /// Returns it as compact JSON.
    pub fn as_str(&self) -> &str {
        self.0.get()
    }

    /// Returns a field of its top level. Of two with one name the later counts, as in most parsers.
    fn field(&self, name: &str) -> Option<&str> {
        let fields: HashMap<String, &RawValue> = serde_json::from_str(self.as_str()).ok()?;
        let alike = || fields.iter().find(|(key, _)| key.nfc().eq(name.chars())).map(|(_, value)| value);
        fields.get(name).or_else(alike).map(|value| value.get())
    }
}

impl<'de> Deserialize<'de> for Annotation {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let value = Box::<RawValue>::deserialize(input)?;
        let compact = json::compact(value.get(), limits::ANNOTATION_DEPTH).map_err(de::Error::custom)?;
        if compact.len() > limits::ANNOTATION_BYTES {
            return Err(de::Error::custom("it is larger than 1 MiB"));
        }
        RawValue::from_string(compact).map(Self).map_err(de::Error::custom)
    }
}

/// `kind`, for the files that have such an annotation, or a condition whose key is `kind.field`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct AnnotationCondition {
    pub kind: AnnotationKind,
    condition: Condition,
}

impl AnnotationCondition {
    pub fn name(&self) -> &ColumnName {
        &self.condition.name
    }

    pub fn judge(&self, annotation: Option<&Annotation>, zone: &TimeZone) -> Verdict {
        match self.name().as_str().split_once('.') {
            Some((_, field)) => self.condition.judge_value(annotation.and_then(|found| found.field(field)), zone),
            None => annotation.is_some().into(),
        }
    }
}

impl FromStr for AnnotationCondition {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let condition: Condition = text.parse()?;
        let name = condition.name.as_str();
        let (kind, field) = name.split_once('.').map_or((name, None), |(kind, field)| (kind, Some(field)));
        if field.map_or(condition.compares(), str::is_empty) {
            return Err(Invalid(format!("{} names no field; write it as ocr.text~=invoice", quoted(text))));
        }
        Ok(Self { kind: kind.parse()?, condition })
    }
}

impl TryFrom<String> for AnnotationCondition {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        text.parse()
    }
}

impl fmt::Display for AnnotationCondition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.condition.fmt(formatter)
    }
}
