//! What a search looks for. The API and the scan of a snapshot both judge by these.

use std::{fmt, str::FromStr};

use itertools::Itertools;
use jiff::tz::TimeZone;
use serde::Deserialize;
use unicode_normalization::UnicodeNormalization;
use wildmatch::WildMatch;

use crate::model::{
    AnnotationCondition, Attributes, Batch, BatchId, ColumnName, Condition, Digest, FileEntry, HoldName, Incomparable,
    Invalid, SortKey, Time, Verdict, fold, limits, quoted,
};

#[derive(Clone, Debug)]
pub struct BatchFilter {
    /// Of the id.
    pub prefix: String,
    /// What the id or an attribute's value starts with, whatever its case and width.
    pub text: String,
    /// Creation time. `until` is exclusive.
    pub since: Option<Time>,
    pub until: Option<Time>,
    pub hold: Option<bool>,
    pub held_by: Option<HoldName>,
    pub conditions: Vec<Condition>,
    /// Of the conditions, and width too.
    pub ignores_case: bool,
    /// Where days begin.
    pub zone: TimeZone,
    pub order: Order,
}

impl Default for BatchFilter {
    fn default() -> Self {
        Self {
            prefix: String::new(),
            text: String::new(),
            since: None,
            until: None,
            hold: None,
            held_by: None,
            conditions: Vec::new(),
            ignores_case: false,
            zone: TimeZone::UTC,
            order: Order::Id,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum Order {
    #[default]
    Id,
    Newest,
    Attribute {
        name: ColumnName,
        descends: bool,
    },
}

impl FromStr for Order {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match (text, text.strip_prefix("attribute:")) {
            ("id", _) => Ok(Self::Id),
            ("newest", _) => Ok(Self::Newest),
            (_, Some(name)) => Ok(Self::Attribute {
                name: name.strip_prefix('-').unwrap_or(name).parse()?,
                descends: name.starts_with('-'),
            }),
            _ => Err(Invalid(format!(
                "{} is not an order; write id, newest, attribute:NAME or attribute:-NAME",
                quoted(text)
            ))),
        }
    }
}

impl TryFrom<String> for Order {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        text.parse()
    }
}

impl fmt::Display for Order {
    fn fmt(&self, output: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id => write!(output, "id"),
            Self::Newest => write!(output, "newest"),
            Self::Attribute { name, descends } => {
                write!(output, "attribute:{}{}", if *descends { "-" } else { "" }, name.as_str())
            }
        }
    }
}

fn check_count(conditions: usize) -> Result<(), Invalid> {
    if conditions > limits::CONDITIONS {
        return Err(Invalid(format!("a search may have at most {} conditions", limits::CONDITIONS)));
    }
    Ok(())
}

impl BatchFilter {
    /// Refuses what could only match nothing, and puts its texts in the form that is compared.
    pub fn checked(self) -> Result<Self, Invalid> {
        check_count(self.conditions.len())?;
        let prefix: String = self.prefix.nfc().collect();
        if prefix.len() > limits::ID_BYTES || prefix.contains(char::is_control) {
            return Err(Invalid(format!("a prefix is at most {} bytes, without control characters", limits::ID_BYTES)));
        }
        Time::check_range(self.since, self.until)?;
        let mut pairs = self.conditions.iter().cartesian_product(&self.conditions);
        if let Some((lower, upper)) = pairs.find(|(lower, upper)| lower.is_beyond(upper, &self.zone)) {
            let [lower, upper] = [lower, upper].map(|condition| quoted(&condition.to_string()));
            return Err(Invalid(format!("no time meets both {lower} and {upper}; write >= and <= to include a day")));
        }
        let compared = |condition: Condition| if self.ignores_case { condition.ignoring_case() } else { condition };
        let conditions = self.conditions.into_iter().map(compared).collect();
        Ok(Self { prefix, text: fold(self.text.trim()), conditions, ..self })
    }

    pub fn covers(&self, batch: &BatchId, created_at: Time) -> bool {
        batch.as_str().starts_with(&self.prefix) && self.spans(created_at)
    }

    pub fn spans(&self, created_at: Time) -> bool {
        self.since.is_none_or(|since| since <= created_at) && self.until.is_none_or(|until| created_at < until)
    }

    pub fn has_text(&self, id: &str, attributes: &Attributes) -> bool {
        let begins = |text: &str| fold(text).starts_with(&self.text);
        self.text.is_empty() || begins(id) || attributes.texts().any(|(_, text)| begins(&text))
    }

    /// A file's attributes lie over its batch's.
    pub fn accepts(&self, batch: &Attributes, file: Option<&Attributes>, passed_over: &mut Incomparable) -> bool {
        passed_over.sift(self.verdicts(batch, file))
    }

    pub(super) fn verdicts<'a>(
        &'a self,
        batch: &Attributes,
        file: Option<&Attributes>,
    ) -> impl Iterator<Item = (&'a ColumnName, Verdict)> {
        self.conditions.iter().map(move |condition| (&condition.name, condition.judge(batch, file, &self.zone)))
    }

    pub(super) fn finds(&self, Batch { batch, attributes, .. }: &Batch, passed_over: &mut Incomparable) -> bool {
        self.has_text(batch.as_str(), attributes) && self.accepts(attributes, None, passed_over)
    }

    pub fn accepts_holds<'a>(&self, mut names: impl ExactSizeIterator<Item = &'a HoldName>) -> bool {
        self.hold.is_none_or(|hold| hold == (names.len() > 0))
            && self.held_by.as_ref().is_none_or(|wanted| names.any(|name| name == wanted))
    }

    /// Returns what a batch with these attributes is sorted by, where the order is by one of them.
    pub(super) fn sort_key(&self, attributes: &Attributes) -> Option<SortKey> {
        let Order::Attribute { name, .. } = &self.order else { return None };
        attributes.text(name).as_deref().map(SortKey::of)
    }

    pub(super) fn list_name(&self, items: &str) -> String {
        format!("{items} by {}", self.order)
    }
}

#[derive(Clone, Debug, Default)]
pub struct FileFilter {
    /// The start of the content type.
    pub content_type: Option<String>,
    pub name: Option<WildMatch>,
    /// The pattern is folded, and so is each name.
    pub ignores_case: bool,
    pub min_size: Option<u64>,
    pub max_size: Option<u64>,
    pub blake3: Option<Digest>,
    pub annotations: Vec<AnnotationCondition>,
}

impl FileFilter {
    pub fn new(content_type: Option<&str>, name: Option<&str>) -> Result<Self, Invalid> {
        if name.is_some_and(|pattern| pattern.len() > limits::FILE_NAME_BYTES) {
            return Err(Invalid(format!("a name pattern is at most {} bytes", limits::FILE_NAME_BYTES)));
        }
        let name = name.map(|pattern| WildMatch::new(&pattern.nfc().collect::<String>()));
        let content_type = content_type.map(|start| start.trim_end_matches('*').to_ascii_lowercase());
        Ok(Self { content_type, name, ..Self::default() })
    }

    pub fn with_case_of(self, BatchFilter { ignores_case, .. }: &BatchFilter) -> Self {
        let compared = |glob: WildMatch| if *ignores_case { WildMatch::new(&fold(&glob.to_string())) } else { glob };
        Self { name: self.name.map(compared), ignores_case: *ignores_case, ..self }
    }

    pub fn sized(self, min_size: Option<u64>, max_size: Option<u64>) -> Result<Self, Invalid> {
        match min_size.zip(max_size) {
            Some((min, max)) if min > max => Err(Invalid(format!("no size is at least {min} and at most {max}"))),
            _ => Ok(Self { min_size, max_size, ..self }),
        }
    }

    pub fn annotated(self, annotations: Vec<AnnotationCondition>) -> Result<Self, Invalid> {
        check_count(annotations.len()).map(|()| Self { annotations, ..self })
    }

    pub fn accepts_type(&self, content_type: &str) -> bool {
        self.content_type.as_ref().is_none_or(|start| content_type.starts_with(start))
    }

    pub fn accepts_size(&self, size: u64) -> bool {
        (self.min_size.unwrap_or(0)..=self.max_size.unwrap_or(u64::MAX)).contains(&size)
    }

    pub fn accepts_name(&self, name: &str) -> bool {
        self.name
            .as_ref()
            .is_none_or(|glob| if self.ignores_case { glob.matches(&fold(name)) } else { glob.matches(name) })
    }

    pub(super) fn accepts(&self, FileEntry { name, file, .. }: &FileEntry) -> bool {
        self.accepts_type(&file.content_type)
            && self.accepts_size(file.blob.size)
            && self.accepts_name(name.as_str())
            && self.blake3.is_none_or(|wanted| wanted == file.blob.blake3)
    }

    pub fn is_empty(&self) -> bool {
        self.content_type.is_none()
            && self.name.is_none()
            && self.min_size.or(self.max_size).is_none()
            && self.blake3.is_none()
            && self.annotations.is_empty()
    }
}
