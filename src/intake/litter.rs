//! What Macs and Windows leave in folders. Archives, the command line and the page all leave it out.

use serde::Serialize;

#[derive(Serialize)]
pub struct Litter {
    /// With all that is below them.
    folders: &'static [&'static str],
    prefixes: &'static [&'static str],
    /// In any case.
    names: &'static [&'static str],
}

pub const LITTER: Litter = Litter {
    folders: &["__MACOSX"],
    prefixes: &["._"],
    names: &[".DS_Store", "Icon\r", "Thumbs.db", "ehthumbs.db", "desktop.ini"],
};

pub fn is_litter(path: &str) -> bool {
    let base = path.rsplit('/').next().unwrap_or(path);
    path.split('/').any(|part| LITTER.folders.contains(&part))
        || LITTER.prefixes.iter().any(|prefix| base.starts_with(prefix))
        || LITTER.names.iter().any(|name| base.eq_ignore_ascii_case(name))
}
