//! The sum and the extremes of an attribute, exact to the digit.

use bigdecimal::BigDecimal;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use crate::model::{Decimal, limits};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, ToSchema)]
#[schema(value_type = f64)]
pub struct Exact(BigDecimal);

impl Exact {
    /// A larger exponent would make a sum of any length out of a few bytes.
    pub fn parse(text: &str) -> Option<Self> {
        if let Ok(whole) = text.parse::<i64>() {
            return Some(Self(whole.into()));
        }
        Decimal::parse(text)?;
        let exponent = text.split_once(['e', 'E']).map_or(Ok(0), |(_, exponent)| exponent.parse::<i32>()).ok()?;
        (exponent.unsigned_abs() <= limits::MEASURED_EXPONENT).then(|| Decimal::as_json(text).parse().ok())?.map(Self)
    }
}

impl std::fmt::Display for Exact {
    fn fmt(&self, output: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.write_plain_string(output)
    }
}

impl Serialize for Exact {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        RawValue::from_string(Decimal::as_json(&self.to_string())).map_err(ser::Error::custom)?.serialize(output)
    }
}

impl<'de> Deserialize<'de> for Exact {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        Box::<RawValue>::deserialize(input)?.get().parse().map(Self).map_err(de::Error::custom)
    }
}

/// A group has these only where a `measure` was asked for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Measure {
    #[schema(required = false)]
    pub sum: Exact,
    pub min: Option<Exact>,
    pub max: Option<Exact>,
    /// How many batches have a number there.
    #[schema(required = false)]
    pub measured: u64,
}

impl Measure {
    pub fn add(&mut self, number: Exact) {
        self.sum.0 += &number.0;
        self.measured += 1;
        self.stretch_to(number);
    }

    pub fn add_all(&mut self, other: Self) {
        self.sum.0 += other.sum.0;
        self.measured += other.measured;
        other.min.into_iter().chain(other.max).for_each(|extreme| self.stretch_to(extreme));
    }

    fn stretch_to(&mut self, number: Exact) {
        if self.min.as_ref().is_none_or(|min| number < *min) {
            self.min = Some(number.clone());
        }
        if self.max.as_ref().is_none_or(|max| number > *max) {
            self.max = Some(number);
        }
    }
}
