//! One `where` condition on an attribute.

use std::{cmp::Ordering, str::FromStr};

use serde::Deserialize;

use super::{Attributes, ColumnName, Invalid, quoted};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Condition {
    pub name: ColumnName,
    /// `None` asks only that the attribute exists.
    test: Option<(Operator, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Operator {
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
    Prefix,
}

/// Longer spellings come first, so that `<=` is not read as `<`.
const OPERATORS: [(&str, Operator); 7] = [
    ("!=", Operator::NotEqual),
    ("<=", Operator::AtMost),
    (">=", Operator::AtLeast),
    ("^=", Operator::Prefix),
    ("=", Operator::Equal),
    ("<", Operator::Less),
    (">", Operator::Greater),
];

impl Condition {
    /// The one value that satisfies this condition, if it is an equality.
    pub fn required_value(&self) -> Option<&str> {
        self.test.as_ref().filter(|(operator, _)| *operator == Operator::Equal).map(|(_, value)| value.as_str())
    }

    /// A file's attributes lie over its batch's.
    pub fn holds_for(&self, batch: &Attributes, file: Option<&Attributes>) -> bool {
        self.accepts(file.and_then(|file| file.text(&self.name)).or_else(|| batch.text(&self.name)).as_deref())
    }

    pub fn accepts(&self, found: Option<&str>) -> bool {
        let Some((operator, wanted)) = &self.test else { return found.is_some() };
        let Some(found) = found else { return *operator == Operator::NotEqual };
        match operator {
            Operator::Equal => found == wanted,
            Operator::NotEqual => found != wanted,
            Operator::Prefix => found.starts_with(wanted),
            Operator::Less => compare(found, wanted).is_lt(),
            Operator::AtMost => compare(found, wanted).is_le(),
            Operator::Greater => compare(found, wanted).is_gt(),
            Operator::AtLeast => compare(found, wanted).is_ge(),
        }
    }
}

impl FromStr for Condition {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let malformed = || {
            let form = "write key, or key with one of = != < <= > >= ^= and a value, such as amount>=100";
            Invalid(format!("{} is not a condition; {form}", quoted(text)))
        };
        let (name, rest) = text.split_at(text.find(['=', '!', '<', '>', '^']).unwrap_or(text.len()));
        let test = OPERATORS.iter().find_map(|(sign, operator)| Some((*operator, rest.strip_prefix(sign)?)));
        // `a==1`, `a=>1`, `a<>1`, `a~=1` and `a = 1` are other languages' operators, and would match nothing in silence.
        let mistyped = name.trim() != name
            || test.map_or(!rest.is_empty(), |(operator, value)| {
                let needs_value = !matches!(operator, Operator::Equal | Operator::NotEqual);
                name.ends_with(['~', '*', '$']) || value.starts_with(['=', '<', '>']) || needs_value && value.is_empty()
            });
        if mistyped {
            return Err(malformed());
        }
        let test = test.map(|(operator, value)| (operator, value.into()));
        Ok(Self { name: name.parse().map_err(|_| malformed())?, test })
    }
}

impl TryFrom<String> for Condition {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        text.parse()
    }
}

fn compare(left: &str, right: &str) -> Ordering {
    match (Decimal::parse(left), Decimal::parse(right)) {
        (Some(left), Some(right)) => left.sign.cmp(&right.sign).then_with(|| match left.sign {
            0 => Ordering::Equal,
            1 => left.magnitude.cmp(&right.magnitude),
            _ => right.magnitude.cmp(&left.magnitude),
        }),
        _ => left.cmp(right),
    }
}

/// A number of any length. A float would call two 20-digit account numbers equal.
struct Decimal {
    sign: i8,
    /// The place of the first significant digit, and the digits from there.
    magnitude: (i64, String),
}

impl Decimal {
    fn parse(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let digits = format!("{whole}{fraction}");
        if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let significant = digits.trim_start_matches('0');
        let place = i64::from(exponent.parse::<i32>().ok()?) + significant.len() as i64 - fraction.len() as i64;
        let sign = i8::from(!significant.is_empty()) * if text.starts_with('-') { -1 } else { 1 };
        Some(Self { sign, magnitude: (place, significant.trim_end_matches('0').into()) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn accepts(condition: &str, found: Option<&str>) -> bool {
        condition.parse::<Condition>().unwrap().accepts(found)
    }

    #[test]
    fn equality_compares_text_and_order_compares_numbers() {
        assert!(!accepts("n=7", Some("007")));
        assert!(accepts("n>=7", Some("007")) && accepts("n<=7", Some("7.0")));
        assert!(accepts("n>9", Some("10")) && accepts("n<-1.5", Some("-2")) && accepts("n>999", Some("1e3")));
        assert!(accepts("n>12345678901234567890", Some("12345678901234567891")));
        assert!(accepts("n<9", Some("10a")));
    }

    #[test]
    fn only_not_equal_matches_an_absent_key() {
        assert!(accepts("a!=1", None));
        assert!(["a", "a=", "a<1", "a^=x"].iter().all(|condition| !accepts(condition, None)));
    }

    #[test]
    fn a_mistyped_operator_is_refused_with_the_right_form() {
        for text in ["", "=1", "a==1", "a=>1", "a<>1", "a!1", "a^x", "a~=x", "a = 1", "a>"] {
            assert!(text.parse::<Condition>().unwrap_err().0.contains("amount>=100"), "{text}");
        }
    }
}
