//! One `where` condition on an attribute. Every search, with or without a server, is judged by this.

use std::{cmp::Ordering, fmt, str::FromStr, time::Duration};

use jiff::tz::TimeZone;
use serde::Deserialize;

use super::{
    Attributes, ColumnName, Decimal, Invalid, Moment, SortKey, Time, ValueKind, attributes::text_of, fold, quoted,
};

/// The key of a plain date is nearer than this to all of that day, in any zone.
const DAY_MARGIN: Duration = Duration::from_hours(72);

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Condition {
    pub name: ColumnName,
    test: Test,
    /// The text of its test is folded.
    ignores_case: bool,
    as_written: String,
}

#[derive(Clone, Debug, PartialEq)]
enum Test {
    Exists,
    Equal(String),
    NotEqual(String),
    Prefix(String),
    /// Its text is folded.
    Contains(String),
    Order {
        side: Ordering,
        or_equal: bool,
        bound: Bound,
    },
}

#[derive(Clone, Debug, PartialEq)]
enum Bound {
    Number(Decimal),
    Time(Moment),
    Text(String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Holds,
    Fails,
    /// The value is not of the kind that the condition compares.
    Incomparable,
}

/// What the index has for all values that meet a condition.
pub enum Keys {
    Exactly(SortKey),
    /// Those of its kind, from this one on.
    From(SortKey),
    /// Those of its kind, up to and with this one.
    Through(SortKey),
    /// Those whose key as a text starts with this one.
    Starting(SortKey),
}

impl Condition {
    /// Makes `=`, `!=` and `^=` ignore case and width.
    pub fn ignoring_case(self) -> Self {
        // The index has a number or a time under its value, where no other width of it would be found.
        let is_text = |wanted: &str| SortKey::of(wanted).kind() == ValueKind::Text;
        let test = match &self.test {
            Test::Equal(wanted) if is_text(wanted) => Test::Equal(fold(wanted)),
            Test::NotEqual(wanted) if is_text(wanted) => Test::NotEqual(fold(wanted)),
            Test::Prefix(wanted) => Test::Prefix(fold(wanted)),
            _ => return self,
        };
        Self { test, ignores_case: true, ..self }
    }

    /// A file's attributes lie over its batch's.
    pub fn judge(&self, batch: &Attributes, file: Option<&Attributes>, zone: &TimeZone) -> Verdict {
        let name = self.name.as_str();
        self.judge_value(file.and_then(|file| file.json(name)).or_else(|| batch.json(name)), zone)
    }

    /// Takes the value as compact JSON, if there is one.
    pub(super) fn judge_value(&self, json: Option<&str>, zone: &TimeZone) -> Verdict {
        let Some(json) = json else { return matches!(self.test, Test::NotEqual(_)).into() };
        let is_string = json.starts_with('"');
        let text = text_of(json);
        let text = if self.ignores_case { fold(&text).into() } else { text };
        let equality = |wanted: &str| match Decimal::parse(&text) {
            _ if text == wanted => Verdict::Holds,
            Some(number) if Some(&number) == Decimal::parse(wanted).as_ref() => {
                if is_string {
                    Verdict::Incomparable
                } else {
                    Verdict::Holds
                }
            }
            _ => Verdict::Fails,
        };
        match &self.test {
            Test::Exists => Verdict::Holds,
            Test::Equal(wanted) => equality(wanted),
            Test::NotEqual(wanted) => (equality(wanted) != Verdict::Holds).into(),
            Test::Prefix(wanted) => text.starts_with(wanted).into(),
            Test::Contains(wanted) => fold(&text).contains(wanted).into(),
            Test::Order { side, or_equal, bound } => {
                let found = match bound {
                    Bound::Number(bound) => Decimal::parse(&text).map(|number| number.cmp(bound)),
                    Bound::Time(bound) => Moment::parse(&text).map(|moment| moment.compare(*bound, zone)),
                    Bound::Text(bound) => is_string.then(|| (*text).cmp(bound)),
                };
                found.map_or(Verdict::Incomparable, |found| (found == *side || *or_equal && found.is_eq()).into())
            }
        }
    }

    /// Returns `None` where the index cannot narrow it down.
    pub fn keys(&self) -> Option<Keys> {
        let time = |moment: &Moment| moment.start(&TimeZone::UTC);
        Some(match &self.test {
            // What was folded into a number or a time can be stored under keys of two kinds.
            Test::Equal(wanted) if self.ignores_case && SortKey::of(wanted).kind() != ValueKind::Text => return None,
            Test::Equal(wanted) => Keys::Exactly(SortKey::of(wanted)),
            Test::Prefix(wanted) => Keys::Starting(SortKey::of_text(wanted)),
            Test::Order { side, bound, .. } => match (bound, side.is_gt()) {
                (Bound::Number(bound), true) => Keys::From(SortKey::of_number(bound)),
                (Bound::Number(bound), false) => Keys::Through(SortKey::of_number(bound)),
                (Bound::Time(bound), true) => Keys::From(SortKey::of_time(time(bound).minus(DAY_MARGIN))),
                (Bound::Time(bound), false) => Keys::Through(SortKey::of_time(time(bound).plus(DAY_MARGIN))),
                (Bound::Text(_), _) => return None,
            },
            _ => return None,
        })
    }

    pub(super) fn compares(&self) -> bool {
        self.test != Test::Exists
    }

    pub fn needs_attribute(&self) -> bool {
        !matches!(self.test, Test::NotEqual(_))
    }

    /// Tells whether this is a lower bound in time, and `upper` an upper one that leaves no time between them.
    pub fn is_beyond(&self, upper: &Self, zone: &TimeZone) -> bool {
        let edges = self.edge(Ordering::Greater, zone).zip(upper.edge(Ordering::Less, zone));
        self.name == upper.name && edges.is_some_and(|(first, last)| first > last)
    }

    /// Returns the outermost instant that a bound in time on this side allows.
    fn edge(&self, wanted_side: Ordering, zone: &TimeZone) -> Option<Time> {
        let Test::Order { side, or_equal, bound: Bound::Time(bound) } = self.test else { return None };
        let (first, last) = bound.span(zone);
        let tick = Duration::from_micros(1);
        (side == wanted_side).then(|| match (side.is_gt(), or_equal) {
            (true, true) => first,
            (true, false) => last.plus(tick),
            (false, true) => last,
            (false, false) => first.minus(tick),
        })
    }
}

impl From<bool> for Verdict {
    fn from(holds: bool) -> Self {
        if holds { Self::Holds } else { Self::Fails }
    }
}

impl FromStr for Bound {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if let Some(inside) = text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            return Ok(Self::Text(inside.into()));
        }
        let typed = Decimal::parse(text).map(Self::Number);
        // A URL turns the + of an offset into a space.
        let with_plus = || text.rsplit_once(' ').and_then(|(time, offset)| Moment::parse(&format!("{time}+{offset}")));
        if let Some(bound) = typed.or_else(|| Moment::parse(text).or_else(with_plus).map(Self::Time)) {
            return Ok(bound);
        }
        let shape = text.replace(|letter: char| letter.is_ascii_digit(), "0");
        let has_sign = text.contains(['$', '€', '£', '¥', ',']) || !text.contains(char::is_alphabetic);
        let is_figure = text.starts_with(char::is_numeric) || has_sign && text.contains(char::is_numeric);
        if is_figure && !["0000-00", "00:00", "00:00:00"].contains(&shape.as_str()) {
            return Err(Invalid(format!(
                "{} is neither a number nor a time as they are compared; write 5000.50, 2026-03-04 or \
                 2026-03-04T09:30:00Z, or put it in double quotes to compare text",
                quoted(text)
            )));
        }
        Ok(Self::Text(text.into()))
    }
}

impl FromStr for Condition {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let malformed = || {
            let form = "write key, or key with one of = != < <= > >= ^= ~= and a value, such as amount>=100";
            Invalid(format!("{} is not a condition; {form}", quoted(text)))
        };
        let start = text.find(['=', '!', '<', '>', '^']).into_iter().chain(text.find("~=")).min();
        let (name, rest) = text.split_at(start.unwrap_or(text.len()));
        let (sign, value) = rest.split_at(if rest.get(1..2) == Some("=") { 2 } else { rest.len().min(1) });
        // `a==1`, `a=>1`, `a<>1`, `a*=1` and `a = 1` are other languages' operators, and would match nothing in silence.
        let is_mistyped = sign == "=" && name.ends_with(['*', '$']) || value.starts_with(['=', '<', '>']);
        if name.trim() != name
            || sign.is_empty() && name.contains(['≥', '≤', '≠', '~'])
            || !sign.is_empty() && is_mistyped
        {
            return Err(malformed());
        }
        let order = |side| Ok::<_, Invalid>(Test::Order { side, or_equal: sign.len() == 2, bound: value.parse()? });
        let test = match sign {
            "" => Test::Exists,
            "=" => Test::Equal(value.into()),
            "!=" => Test::NotEqual(value.into()),
            _ if value.is_empty() => return Err(malformed()),
            "^=" => Test::Prefix(value.into()),
            "~=" => Test::Contains(fold(value)),
            "<" | "<=" => order(Ordering::Less)?,
            ">" | ">=" => order(Ordering::Greater)?,
            _ => return Err(malformed()),
        };
        Ok(Self { name: name.parse().map_err(|_| malformed())?, test, ignores_case: false, as_written: text.into() })
    }
}

impl TryFrom<String> for Condition {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        text.parse()
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.as_written)
    }
}

#[cfg(test)]
mod tests {
    use super::{Verdict::*, *};

    fn judge(condition: &str, json: &str) -> Verdict {
        let attributes = serde_json::from_str(&format!(r#"{{"n": {json}}}"#)).unwrap();
        let zone = TimeZone::fixed(jiff::tz::offset(8));
        condition.parse::<Condition>().unwrap().judge(&attributes, None, &zone)
    }

    #[test]
    fn a_condition_compares_values_of_its_own_kind() {
        let cases = [
            ("n=7", r#""007""#, Incomparable),
            ("n=7000", "7000.0", Holds),
            ("n!=7000", "7e3", Fails),
            ("n>=7", r#""007""#, Holds),
            ("n>12345678901234567890", "12345678901234567891", Holds),
            ("n>=5000", r#""N/A""#, Incomparable),
            ("n<1000", r#""1,200.50""#, Incomparable),
            ("n<1000", r#""""#, Incomparable),
            ("n>A100", "5", Incomparable),
            (r#"n<"5,000""#, r#""10""#, Holds),
            ("n>=2026-03", r#""2026-03-01""#, Holds),
            ("n<=2026-03-01", r#""2026-03-01T15:59:59Z""#, Holds),
            ("n<=2026-03-01", r#""2026-03-01T11:00:00-05:00""#, Fails),
            ("n>=2026-03-01T23:00:00 08:00", r#""2026-03-01""#, Holds),
            ("n>2026-03-01T01:00:00+08:00", r#""2026-03-01""#, Fails),
            ("n>2026-03-01", r#""9999-12-31""#, Holds),
            ("n>2026-03-01", r#""9999-12-31T23:59:59Z""#, Holds),
            ("n~=istanbul", r#""İstanbul""#, Holds),
            ("n~=STRASSE 1", r#""Ｈauptstraße １""#, Holds),
            ("other!=1", "1", Holds),
            ("other<1", "1", Fails),
        ];
        for (condition, json, verdict) in cases {
            assert_eq!(judge(condition, json), verdict, "{condition} on {json}");
        }
    }

    #[test]
    fn a_mistyped_operator_or_value_is_refused_with_the_right_form() {
        for text in ["", "=1", "a==1", "a=>1", "a<>1", "a!1", "a^x", "a*=x", "a = 1", "a>", "a~=", "a≥5"] {
            assert!(text.parse::<Condition>().unwrap_err().0.contains("amount>=100"), "{text}");
        }
        for value in [
            "5,000",
            "¥8000",
            "03/04/2026",
            "2026-02-30",
            "2026-03-04T09:30",
            "５",
            "5 000",
            "1.2.2026",
            " 5",
            "8000元",
            "US$5",
            "1 Mar 2026",
            "03-2026",
        ] {
            assert!(format!("a>={value}").parse::<Condition>().unwrap_err().0.contains("5000.50"), "{value}");
        }
    }
}
