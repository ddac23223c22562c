//! The people who have signed in. Each has a row with their last groups, and the key that signs their links.

use std::{collections::BTreeSet, time::Duration};

use itertools::Itertools;

use super::{Holder, oidc::Identity, tokens::new_signing_key};
use crate::{
    db::{Db, Plan, Write},
    error::Result,
    index::Calls,
    model::{Clock, Digest, GroupName, Person, Role, Time},
    schema::{PEOPLE, PersonRow, ROLES, RoleRow, Secret},
};

const NOTE_USE_EVERY: Duration = Duration::from_hours(24);
/// No link or session lasts as long.
const FORGOTTEN_AFTER: Duration = Duration::from_hours(30 * 24);
const LISTED_GROUPS: usize = 50;

pub struct People {
    pub db: Db,
    pub clock: Clock,
    /// The one whose people are let in.
    pub issuer: Option<String>,
}

/// A person, with the roles that they have now.
pub struct Member {
    pub person: Person,
    pub groups: BTreeSet<GroupName>,
    pub roles: Vec<Role>,
}

impl Member {
    pub(super) fn without_role(&self) -> String {
        let name = &self.person.name;
        match self.groups.iter().take(LISTED_GROUPS).join(", ") {
            groups if groups.is_empty() => format!("{name:?} has no role: the identity provider has named no group"),
            groups => format!("{name:?} has no role; an admin can give one to any of the groups {groups}"),
        }
    }
}

impl People {
    /// Lets in someone whom the provider has just vouched for, and notes their groups unless it has said so since.
    pub(super) async fn admit(&self, identity: &Identity) -> Result<(Holder, Secret)> {
        let Identity { person, groups, issued_at, expires_at } = identity;
        let now = self.clock.now();
        let roles = || groups.iter().map(|group| ROLES.rows().at(group)).collect_vec();
        let slot = PEOPLE.rows().at(&person.key());
        let plan = || async {
            let (seen, roles) = self.db.get((slot.clone().watched(), roles())).await?;
            let known = seen.value.as_ref();
            let stated = PersonRow {
                actor: person.to_string(),
                groups: groups.clone(),
                stated_at: *issued_at,
                seen_at: now,
                signing_key: known.map_or_else(new_signing_key, |row| row.signing_key),
            };
            let row = match known {
                Some(known) if known.stated_at > *issued_at => PersonRow { seen_at: now, ..known.clone() },
                _ => stated,
            };
            let opened = open(person.clone(), groups.clone(), roles, &row, Some(*expires_at));
            if known.is_some_and(|known| {
                (known.stated_at, &known.groups) == (row.stated_at, &row.groups)
                    && !known.seen_at.has_lasted(NOTE_USE_EVERY, now)
            }) {
                return Ok(Plan::Done(opened));
            }
            let mut write = Write::default();
            write.replace(&seen, row);
            Ok(Plan::Write(write, opened))
        };
        // `Server-Timing` counts the calls of a request's own work.
        Calls::during(self.db.transact(plan)).await.0
    }

    /// Lets in what stands in for a person. It has the groups of their last sign-in, as far as they are `within` its own.
    pub(super) async fn reopen(
        &self,
        key: Digest,
        within: Option<&BTreeSet<GroupName>>,
        until: Option<Time>,
    ) -> Result<Option<(Holder, Secret)>> {
        let reopen = async {
            let Some(row) = self.db.get(PEOPLE.rows().at(&key)).await? else { return Ok(None) };
            let person = Person::of_actor(&row.actor).filter(|person| Some(&person.issuer) == self.issuer.as_ref());
            let Some(person) = person else { return Ok(None) };
            let groups = within.map_or_else(|| row.groups.clone(), |own| own & &row.groups);
            let roles = self.db.get(groups.iter().map(|group| ROLES.rows().at(group)).collect_vec()).await?;
            Ok(Some(open(person, groups, roles, &row, until)))
        };
        Calls::during(reopen).await.0
    }

    /// Adds to `write` the end of all of a person's links, and returns them as an actor if they are known.
    pub(super) async fn end_links(&self, write: &mut Write, key: Digest) -> Result<Option<String>> {
        let seen = self.db.get(PEOPLE.rows().at(&key).watched()).await?;
        let Some(row) = seen.value.clone() else { return Ok(None) };
        write.replace(&seen, PersonRow { signing_key: new_signing_key(), ..row.clone() });
        Ok(Some(row.actor))
    }

    pub(super) async fn forget_absent(&self) -> Result<()> {
        let mut people = self.db.scan(PEOPLE.rows().all());
        while let Some(entry) = people.next().await? {
            if entry.value()?.seen_at.plus(FORGOTTEN_AFTER) <= self.clock.now() {
                let mut write = Write::default();
                write.remove(&entry.seen()?);
                drop(self.db.attempt(write).await?);
            }
        }
        Ok(())
    }
}

/// `roles` has a row or none for each group.
fn open(
    person: Person,
    groups: BTreeSet<GroupName>,
    roles: Vec<Option<RoleRow>>,
    row: &PersonRow,
    until: Option<Time>,
) -> (Holder, Secret) {
    let roles = groups.iter().zip(roles).filter_map(|(group, row)| Some(row?.of(group))).collect();
    let secret = Secret { hash: person.key(), signing_key: row.signing_key, until };
    (Holder::Person(Member { person, groups, roles }.into()), secret)
}
