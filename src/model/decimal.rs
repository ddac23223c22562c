//! A number of any length. A float would call two 20-digit account numbers equal.

use std::cmp::Ordering;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decimal {
    sign: i8,
    /// The place of the first significant digit, and the digits from there.
    magnitude: (i64, String),
}

/// It makes every place positive, and ten digits long at most.
const PLACE_OFFSET: i64 = 5_000_000_000;

impl Decimal {
    /// Takes what JSON does, and also `007`, `+5`, `.5` and `5.`.
    pub fn parse(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let digits = || whole.bytes().chain(fraction.bytes());
        if digits().next().is_none() || !digits().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let exponent = i64::from(exponent.parse::<i32>().ok()?);
        let mut significant: String = digits().skip_while(|digit| *digit == b'0').map(char::from).collect();
        if significant.is_empty() {
            return Some(Self { sign: 0, magnitude: (0, significant) });
        }
        let place = exponent + significant.len() as i64 - fraction.len() as i64;
        significant.truncate(significant.trim_end_matches('0').len());
        Some(Self { sign: if text.starts_with('-') { -1 } else { 1 }, magnitude: (place, significant) })
    }

    /// Returns a text that sorts as the number does, as far as its first `most_digits` digits tell.
    pub(super) fn sortable(&self, most_digits: usize) -> String {
        let (place, digits) = &self.magnitude;
        let magnitude = format!("{:010}{}", place + PLACE_OFFSET, &digits[..digits.len().min(most_digits)]);
        match self.sign {
            0 => "0".into(),
            1 => format!("1{magnitude}"),
            // The end sorts after any further digit, as the number with fewer of them is the greater.
            _ => format!("-{}~", String::from_iter(magnitude.bytes().map(|digit| char::from(b'9' - digit + b'0')))),
        }
    }

    /// Spells a text that [`Self::parse`] takes as JSON does, with the same digits after the point.
    pub fn as_json(text: &str) -> String {
        let sign = if text.starts_with('-') { "-" } else { "" };
        let unsigned = text.trim_start_matches(['-', '+']);
        let (mantissa, exponent) = unsigned.split_at(unsigned.find(['e', 'E']).unwrap_or(unsigned.len()));
        let mantissa = mantissa.trim_start_matches('0').trim_end_matches('.');
        let zero = if mantissa.is_empty() || mantissa.starts_with('.') { "0" } else { "" };
        format!("{sign}{zero}{mantissa}{exponent}")
    }
}

impl Ord for Decimal {
    fn cmp(&self, other: &Self) -> Ordering {
        let by_magnitude = self.magnitude.cmp(&other.magnitude);
        self.sign.cmp(&other.sign).then(if self.sign < 0 { by_magnitude.reverse() } else { by_magnitude })
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_and_their_keys_sort_alike() {
        let rising = "-1e2147483647 -100 -1.25 -1.2 -1 -.001 0 1e-2147483648 0.5 +5 007 7.01 10 1e3 1e2147483647";
        let numbers: Vec<_> = rising.split(' ').map(|text| Decimal::parse(text).unwrap()).collect();
        assert!(numbers.is_sorted_by(|left, right| left < right && left.sortable(9) < right.sortable(9)));
        assert_eq!(Decimal::parse("-0.0e9"), Decimal::parse("0"));
    }

    #[test]
    fn every_spelling_has_one_in_json() {
        for (text, json) in [("007", "7"), ("+.50", "0.50"), ("-5.", "-5"), ("00.e3", "0e3"), ("1200.50", "1200.50")] {
            assert_eq!(Decimal::as_json(text), json);
        }
    }
}
