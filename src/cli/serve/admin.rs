//! The admin token: from its variable, or from a file that the first start writes.

use std::{fs, path::Path};

use anyhow::{Context, ensure};

use crate::{
    access::{AdminPolicy, AdminToken, Tokens, new_secret},
    backend::Backend,
    disk,
};

const VARIABLE: &str = "BATCHVAULT_ADMIN_TOKEN";

/// Where to find the admin token, without showing it.
pub struct TokenHint {
    pub place: String,
    pub in_shell: String,
}

pub async fn set_token(tokens: &Tokens, backend: &Backend) -> anyhow::Result<TokenHint> {
    let hint = |place: String| TokenHint { place, in_shell: format!("${VARIABLE}") };
    let path = std::path::absolute(backend.data_dir.join("admin.token"))?;
    let read_file = || disk::if_present(fs::read_to_string(&path));
    if let Some(text) = std::env::var_os(VARIABLE) {
        let secret = one_word(&text.to_string_lossy(), VARIABLE)?;
        // A start without the variable would otherwise bring the replaced token back.
        if read_file().ok().flatten().is_some_and(|text| one_word(&text, "it").ok().as_ref() != Some(&secret)) {
            disk::remove_durably(&path).with_context(|| format!("cannot remove {}", path.display()))?;
        }
        tokens.set_admin(&secret, AdminPolicy::Replace).await?;
        return Ok(hint(format!("in {VARIABLE}")));
    }
    let text = read_file().with_context(|| format!("cannot read {}", path.display()))?;
    let secret = text.as_ref().map_or_else(|| Ok(new_secret(None)), |text| one_word(text, &path.to_string_lossy()))?;
    if text.is_none() {
        disk::write_atomically(&path, format!("{secret}\n").as_bytes())?;
    }
    // A server that joins others must not take their token away.
    let policy = if backend.index.is_none() { AdminPolicy::Replace } else { AdminPolicy::Keep };
    if tokens.set_admin(&secret, policy).await? == AdminToken::Another {
        fs::remove_file(&path)?;
        return Ok(hint(format!("the one that this store's servers share; {VARIABLE} replaces it")));
    }
    Ok(TokenHint { place: format!("in {}", path.display()), in_shell: format!("$(cat {})", shell_word(&path)) })
}

fn one_word(text: &str, source: &str) -> anyhow::Result<String> {
    let secret = text.trim_start_matches('\u{feff}').trim();
    ensure!(
        !secret.is_empty() && secret.bytes().all(|byte| byte.is_ascii_graphic()),
        "{source} must be one word of ASCII"
    );
    Ok(secret.into())
}

fn shell_word(path: &Path) -> String {
    format!("'{}'", path.to_string_lossy().replace('\'', r"'\''"))
}
