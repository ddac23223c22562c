//! The hooks file.

use std::{
    collections::{BTreeMap, HashSet},
    num::{NonZeroU8, NonZeroU32},
    ops::Range,
    path::Path,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, anyhow, ensure};
use reqwest::Url;
use serde::{Deserialize, Deserializer, de};
use toml::Spanned;

use super::{Follower, Hook, HookKind, program::Program, webhook::Webhook};
use crate::{
    media,
    model::{HookName, Scope, quoted},
};

#[derive(Clone, Default)]
pub struct HookFile {
    pub webhooks: Vec<Arc<dyn Follower>>,
    pub processors: Vec<Arc<Program>>,
    pub gates: Vec<Arc<Program>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Tables {
    webhook: Vec<WebhookTable>,
    processor: Vec<ProgramTable>,
    gate: Vec<ProgramTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table under [[webhook]]")]
struct WebhookTable {
    name: Spanned<HookName>,
    collections: Filled<Scope>,
    #[serde(deserialize_with = "web_url")]
    url: Url,
    #[serde(deserialize_with = "secret")]
    secret_env: standardwebhooks::Webhook,
    timeout_seconds: Option<NonZeroU32>,
    concurrency: Option<NonZeroU8>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table under [[processor]] or [[gate]]")]
struct ProgramTable {
    name: Spanned<HookName>,
    collections: Filled<Scope>,
    types: Option<Filled<TypePrefix>>,
    command: Filled<String>,
    #[serde(default)]
    env: BTreeMap<String, String>,
    timeout_seconds: Option<NonZeroU32>,
    concurrency: Option<NonZeroU8>,
}

/// An empty list would turn its hook off in silence.
struct Filled<T>(Vec<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Filled<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let list = Vec::deserialize(input)?;
        if list.is_empty() { Err(de::Error::custom("this list may not be empty")) } else { Ok(Self(list)) }
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct TypePrefix(String);

impl TryFrom<String> for TypePrefix {
    type Error = String;

    /// An extension such as `pdf`, or a type that no content is given, would match nothing.
    fn try_from(text: String) -> Result<Self, String> {
        let prefix = text.trim_end_matches("*/*").trim_end_matches('*').to_ascii_lowercase();
        let (family, subtype) = prefix.split_once('/').unwrap_or((&prefix, ""));
        let is_open = subtype.is_empty() || text.ends_with(['*', '.', '-']);
        if !["", "application", "audio", "font", "image", "text", "video"].contains(&family) {
            Err(format!("{} starts no type; write image/ or application/pdf", quoted(&text)))
        } else if is_open || media::is_detected(&prefix) {
            Ok(Self(prefix))
        } else {
            let advice = "store such a file to see its content_type, or end the start of a type with *";
            Err(format!("a type is told from the content, and none is {}; {advice}", quoted(&text)))
        }
    }
}

fn web_url<'de, D: Deserializer<'de>>(input: D) -> Result<Url, D::Error> {
    let url = Url::parse(&String::deserialize(input)?).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| de::Error::custom("write the url as https://claims.example.com/events"))
}

fn secret<'de, D: Deserializer<'de>>(input: D) -> Result<standardwebhooks::Webhook, D::Error> {
    let variable = String::deserialize(input)?;
    if variable.starts_with("whsec_") || !variable.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        return Err(de::Error::custom("secret_env takes the name of an environment variable, not the secret"));
    }
    let refuse = |cause| de::Error::custom(format!("the environment variable {} {cause}", quoted(&variable)));
    let secret = std::env::var(&variable).map_err(|_| refuse("is not set"))?;
    let key = Some(secret.trim()).filter(|secret| !secret.trim_start_matches("whsec_").is_empty());
    key.and_then(|key| standardwebhooks::Webhook::new(key).ok())
        .ok_or_else(|| refuse("must hold whsec_ and Base64, as from: echo whsec_$(openssl rand -base64 32)"))
}

fn seconds(given: Option<NonZeroU32>, default: u32) -> Duration {
    Duration::from_secs(given.map_or(default, NonZeroU32::get).into())
}

fn hook(kind: HookKind, name: Spanned<HookName>, collections: Filled<Scope>, concurrency: Option<NonZeroU8>) -> Hook {
    let default = match kind {
        HookKind::Webhook => 8,
        HookKind::Processor => 2,
        HookKind::Gate => 4,
    };
    let concurrency = concurrency.map_or(default, NonZeroU8::get).into();
    Hook { name: name.into_inner(), kind, collections: collections.0, concurrency }
}

impl HookFile {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let shown = path.display();
        let bytes = std::fs::read(path).with_context(|| format!("cannot read {shown}"))?;
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        let fault = |span: Option<Range<usize>>, cause: &str| {
            let line = 1 + text[..text.floor_char_boundary(span.map_or(0, |span| span.start))].matches('\n').count();
            anyhow!("{shown}, line {line}: {}", cause.trim())
        };
        let first_malformed = || text.find(char::REPLACEMENT_CHARACTER).map(|start| start..start);
        ensure!(!is_malformed, fault(first_malformed(), "this is not UTF-8 text; save the file as UTF-8"));
        let Tables { webhook, processor, gate } = toml::from_str(&text).map_err(|error| {
            let has_single_brackets = error.message().contains("map, expected a sequence");
            fault(
                error.span(),
                if has_single_brackets {
                    "this must be a list; a hook begins as [[gate]] does"
                } else {
                    error.message()
                },
            )
        })?;

        let mut names: Vec<_> = processor.iter().chain(&gate).map(|table| &table.name).collect();
        names.extend(webhook.iter().map(|table| &table.name));
        names.sort_by_key(|name| name.span().start);
        let mut seen = HashSet::new();
        if let Some(name) = names.into_iter().find(|name| !seen.insert(name.get_ref())) {
            return Err(fault(Some(name.span()), &format!("another hook has the name {}", name.get_ref())));
        }

        let folder = std::path::absolute(crate::disk::parent(path))?;
        let programs =
            |kind, tables: Vec<ProgramTable>| tables.into_iter().map(|table| table.program(kind, &folder)).collect();
        Ok(Self {
            webhooks: webhook.into_iter().map(WebhookTable::webhook).collect::<anyhow::Result<_>>()?,
            processors: programs(HookKind::Processor, processor),
            gates: programs(HookKind::Gate, gate),
        })
    }
}

impl WebhookTable {
    fn webhook(self) -> anyhow::Result<Arc<dyn Follower>> {
        let hook = hook(HookKind::Webhook, self.name, self.collections, self.concurrency);
        Ok(Arc::new(Webhook::new(hook, self.url, self.secret_env, seconds(self.timeout_seconds, 15))?))
    }
}

impl ProgramTable {
    fn program(self, kind: HookKind, folder: &Path) -> Arc<Program> {
        let hook = hook(kind, self.name, self.collections, self.concurrency);
        Arc::new(Program {
            slots: tokio::sync::Semaphore::new(hook.concurrency),
            hook,
            types: self.types.map(|types| types.0.into_iter().map(|prefix| prefix.0).collect()),
            command: self.command.0,
            env: self.env,
            folder: folder.into(),
            timeout: seconds(self.timeout_seconds, 60),
        })
    }
}
