//! Names that Windows, macOS and Linux can all unpack, none onto another.

use std::collections::HashSet;

use super::Digest;

/// The longest part of a path. In UTF-16, as Windows counts, no part is longer than in UTF-8.
const PART_BYTES: usize = 255;
/// A longer ending is not kept as an extension.
const EXTENSION_BYTES: usize = 16;

/// Returns a path for each of these, which are in name order.
///
/// A part that must change gets a mark from the hash of its original, so it is the same in every version. Of paths that
/// differ only in case, the first keeps its name.
pub fn portable_names<'a>(paths: impl Iterator<Item = &'a str> + Clone) -> Vec<String> {
    let mended = |path: &str| path.split('/').map(mend).collect::<Vec<_>>().join("/");
    let mut names: Vec<String> = paths.clone().map(mended).collect();
    let folders = names.iter().flat_map(|name| name.match_indices('/').map(|(end, _)| likeness(&name[..end])));
    let mut taken: HashSet<Digest> = folders.collect();
    // Those that can stay as they are choose first.
    let mut order: Vec<_> = paths.enumerate().collect();
    order.sort_by_key(|(position, path)| names[*position] != *path);
    for (position, path) in order {
        let name = &mut names[position];
        let mut seed = path.to_owned();
        while !taken.insert(likeness(name)) {
            let start = name.rfind('/').map_or(0, |slash| slash + 1);
            *name = name[..start].to_owned() + &marked(&name[start..], &seed);
            seed.push('/');
        }
    }
    names
}

/// Returns what a file system that ignores case sees. Names are in one normal form already.
fn likeness(path: &str) -> Digest {
    Digest::of(path.to_uppercase().to_lowercase().as_bytes())
}

fn mend(part: &str) -> String {
    let kept = part.trim_end_matches(['.', ' ']);
    let mut mended = kept.replace(['<', '>', ':', '"', '|', '?', '*'], "_") + &"_".repeat(part.len() - kept.len());
    if is_device(&mended) {
        mended.insert(0, '_');
    }
    if mended == part && part.len() <= PART_BYTES { mended } else { marked(&mended, part) }
}

fn is_device(part: &str) -> bool {
    let stem = part.split('.').next().unwrap_or(part).trim_end().to_ascii_uppercase();
    let port = stem.strip_prefix("COM").or(stem.strip_prefix("LPT"));
    ["CON", "PRN", "AUX", "NUL", "CONIN$", "CONOUT$"].contains(&&*stem)
        || port.is_some_and(|number| number.chars().count() == 1 && "0123456789¹²³".contains(number))
}

/// `photo~1a2b3c.jpg`, cut to the longest part.
fn marked(part: &str, seed: &str) -> String {
    let dot = part.rfind('.').filter(|dot| *dot > 0 && part.len() - dot <= EXTENSION_BYTES);
    let (stem, extension) = part.split_at(dot.unwrap_or(part.len()));
    let ending = format!("~{}{extension}", &Digest::of(seed.as_bytes()).to_string()[..6]);
    stem[..stem.floor_char_boundary(PART_BYTES - ending.len())].to_owned() + &ending
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn only_names_that_need_it_change_and_none_lands_on_another() {
        let long = format!("{}.jpg", "证".repeat(100));
        let paths = ["A/x", "CON.txt", "IMG.JPG", "a", "a:b.jpg", "a?b.jpg", "com10", "dot./f", "img.jpg", &long];
        let names = portable_names(paths.iter().copied());
        let shapes = names.iter().map(|name| match name.split_once('~') {
            Some((stem, rest)) => format!("{stem}~{}", &rest[6..]),
            None => name.clone(),
        });
        let cut = format!("{}~.jpg", "证".repeat(81));
        let expected =
            ["A/x", "_CON~.txt", "IMG.JPG", "a~", "a_b~.jpg", "a_b~.jpg", "com10", "dot_~/f", "img~.jpg", &cut];
        assert_eq!(shapes.collect_vec(), expected);
        assert!(names.iter().map(|name| likeness(name)).all_unique());
        assert_eq!(portable_names(["a?b.jpg"].into_iter())[0], names[5]);

        // A file that has the very name which another would get keeps it.
        let clash = portable_names(["a:b.jpg", &names[4]].into_iter());
        assert!(clash[1] == names[4] && clash[0] != names[4]);
    }
}
