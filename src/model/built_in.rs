//! The fields that people take for attributes.

use super::{ColumnName, Invalid};

/// Each with how to search by it.
const BUILT_IN: [(&str, &str); 18] = [
    ("batch", "use prefix or q"),
    ("blake3", "use the parameter blake3, on the files"),
    ("collection", "it is part of the path"),
    ("content_type", "use the parameter type, on the files"),
    ("created_at", "use since and until, order=newest, or group_by=day"),
    ("expires_at", "no parameter filters by it"),
    ("file_count", "no parameter filters by it"),
    ("hold", "use the parameter hold, or held_by"),
    ("held_by", "use the parameter held_by"),
    ("holds", "use the parameter hold, or held_by"),
    ("id", "use prefix or q"),
    ("modified_at", "no parameter filters by it"),
    ("name", "use the parameter name, on the files"),
    ("retain_until", "no parameter filters by it"),
    ("size", "use min_size and max_size, on the files"),
    ("type", "use the parameter type, on the files"),
    ("updated_at", "no parameter filters by it"),
    ("version", "no parameter filters by it"),
];

pub fn is_built_in(name: &str) -> bool {
    BUILT_IN.iter().any(|(field, _)| *field == name)
}

/// Returns the refusal that is due if nothing has an attribute of this name.
pub fn as_built_in(name: &ColumnName) -> Option<Invalid> {
    let (field, advice) = BUILT_IN.iter().find(|(field, _)| *field == name.as_str())?;
    Some(Invalid(format!("{field} is a built-in field, and no attribute; {advice}")))
}
