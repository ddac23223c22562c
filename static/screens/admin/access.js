// Tokens, roles and sessions.

import { collectionNames, get, pages, query, send, unlessMissing } from "../../core/api.js";
import { DAY, actorName, count, isPast, midnight, time } from "../../core/format.js";
import { usePages } from "../../core/loading.js";
import { link } from "../../core/routes.js";
import { session } from "../../core/session.js";
import { html } from "../../core/ui.js";
import { Badge, Button, Check, Copyable, Empty, Field, Toolbar } from "../../parts/controls.js";
import { act, tell } from "../../parts/dialog.js";
import { Table } from "../../parts/lists.js";

const RIGHTS = {
  read: "read, search and make links",
  append: "add new files and batches",
  write: "make any new version",
  annotate: "store annotations",
  delete: "delete, purge and redact",
  retain: "set and release holds",
  audit: "read the audit trail",
  metrics: "see the status, with all collections",
  admin: "all of these, and administration",
};

async function grantFields({ collections = [], rights = [] } = {}) {
  const names = [...new Set(["*", ...(await collectionNames()), ...collections])];
  const collection = (name) =>
    html`
      <${Check} name="collection" value=${name} label=${name === "*" ? "All, and later ones" : name}
        isOn=${collections.includes(name)} />`;
  const right = ([name, meaning]) =>
    html`<${Check} name="right" value=${name} label=${name} hint=${meaning} isOn=${rights.includes(name)} />`;
  return html`
    <fieldset><legend>Collections</legend>${names.map(collection)}</fieldset>
    <fieldset class="stacked"><legend>Rights</legend>${Object.entries(RIGHTS).map(right)}</fieldset>`;
}

function grantOf(values) {
  const grant = { collections: values.all("collection"), rights: values.all("right") };
  if (!grant.collections.length || !grant.rights.length)
    throw new Error("Choose at least one collection and one right.");
  return grant;
}

const GRANT_COLUMNS = [
  { label: "Collections", cell: ({ collections }) => (collections.includes("*") ? "All" : collections.join(", ")) },
  { label: "Rights", cell: ({ rights }) => rights.map((right) => html`<${Badge}>${right}<//>`) },
];

const trailLink = (actor, label) => html`<a href=${link({}, { tab: "audit", actor })}>${label}</a>`;
const tokenPath = (name) => `/v1/tokens/${encodeURIComponent(name)}`;
const isExpired = ({ expires_at }) => Boolean(expires_at) && isPast(expires_at);
const isOwn = (name) => !session.value.caller.person && session.value.caller.name === name;

const showSecret = (made) =>
  made &&
  tell(
    `The secret of ${made.name}`,
    html`<p>It is shown only this once.</p><${Copyable} label="Secret" value=${made.token} />`,
  );

async function createToken() {
  const body = html`
    <${Field} label="Name" name="name" required placeholder="claims-system" hint="The audit trail shows it." />
    ${await grantFields()}
    <${Field} label="Last day" name="expires" type="date" hint="Without one, it works until it is revoked." />`;
  const submit = (values) =>
    send("POST", "/v1/tokens", {
      json: { name: values.name, ...grantOf(values), expires_at: midnight(values.expires, 1) },
    });
  await showSecret(await act({ title: "New token", body, confirm: "Create", submit }));
}

async function rotateToken({ name }) {
  // Ending one's own secret at once would close the page before it shows the new one.
  const overlaps = [
    [3600, "1 hour"],
    [DAY, "1 day"],
    [7 * DAY, "7 days"],
    ...(isOwn(name) ? [] : [[0, "No time at all"]]),
  ];
  const body = html`
    <${Field} label="The old secret goes on working for" name="overlap" options=${overlaps}
      hint="Its links and sessions end with it." />`;
  const submit = ({ overlap }) =>
    send("POST", `${tokenPath(name)}/rotate`, { json: { overlap_seconds: Number(overlap) } });
  await showSecret(await act({ title: `Give ${name} a new secret`, body, confirm: "Rotate", submit }));
}

function revokeToken({ name }) {
  const warning = isOwn(name) ? " You are signed in with it." : "";
  const body = `It stops working at once, with its links and sessions.${warning}`;
  return act({
    title: `Revoke ${name}?`,
    body,
    confirm: "Revoke",
    isDangerous: true,
    submit: () => send("DELETE", tokenPath(name)),
    done: `Revoked ${name}.`,
  });
}

export function Tokens() {
  const buttons = (token) => html`
    <${Button} aria-label="Rotate ${token.name}" disabled=${isExpired(token)} onClick=${() => rotateToken(token)}>
      Rotate
    <//>
    <${Button} class="danger" aria-label="Revoke ${token.name}" onClick=${() => revokeToken(token)}>Revoke<//>`;
  const columns = [
    { label: "Token", kind: "main", cell: ({ name }) => trailLink(name, name) },
    ...GRANT_COLUMNS,
    {
      label: "Last used",
      cell: ({ last_used_at }) => (last_used_at ? `Within an hour after ${time(last_used_at)}` : "Never"),
    },
    {
      label: "Expires",
      cell: ({ expires_at }) =>
        isExpired({ expires_at })
          ? html`<${Badge} kind="warning">Expired<//>`
          : expires_at
            ? time(expires_at)
            : "Never",
    },
    { label: "", kind: "buttons", cell: buttons },
  ];
  return html`
    <${Toolbar} text="A token is what a system signs in with.">
      <${Button} class="solid" onClick=${createToken}>New token<//>
    <//>
    <${Table} label="Tokens" columns=${columns} list=${usePages(() => pages("/v1/tokens"))}>
      <${Empty} title="No tokens" />
    <//>`;
}

const rolePath = (group) => `/v1/roles/${encodeURIComponent(group)}`;

async function editRole(role) {
  const body = html`
    ${
      !role && html`<${Field} label="Group" name="group" required hint="Exactly as your identity provider names it." />`
    }
    ${await grantFields(role)}`;
  const submit = async (values) => {
    if (!role && (await get(rolePath(values.group)).catch(unlessMissing)))
      throw new Error(`${values.group} has a role already.`);
    return send("PUT", rolePath(role?.group ?? values.group), { json: grantOf(values) });
  };
  await act({ title: role ? `The role of ${role.group}` : "New role", body, confirm: "Save", submit });
}

function deleteRole({ group }) {
  const body = "Its members lose these rights with their next request.";
  return act({
    title: `Delete the role of ${group}?`,
    body,
    confirm: "Delete",
    isDangerous: true,
    submit: () => send("DELETE", rolePath(group)),
  });
}

export function Roles() {
  const buttons = (role) => html`
    <${Button} aria-label="Edit ${role.group}" onClick=${() => editRole(role)}>Edit<//>
    <${Button} class="danger" aria-label="Delete ${role.group}" onClick=${() => deleteRole(role)}>Delete<//>`;
  const columns = [
    { label: "Group", kind: "main", cell: (role) => role.group },
    ...GRANT_COLUMNS,
    { label: "", kind: "buttons", cell: buttons },
  ];
  return html`
    <${Toolbar} text="A role says what the members of a group may do.">
      <${Button} class="solid" onClick=${() => editRole()}>New role<//>
    <//>
    <${Table} label="Roles" columns=${columns} list=${usePages(() => pages("/v1/roles"))}>
      <${Empty} title="No roles yet">People who sign in through your identity provider need one.<//>
    <//>`;
}

function endSessions({ id, actor, person }) {
  const body = html`
    <p>${actorName(actor)} has to sign in again.${person && " The links that they have made stop working."}</p>
    <${Check} name="all" label="End all their sessions" />`;
  const submit = async ({ all }) =>
    (await send("DELETE", all ? `/v1/sessions${query({ actor })}` : `/v1/sessions/${id}`))?.ended ?? 1;
  return act({
    title: "End this session?",
    body,
    confirm: "End",
    isDangerous: true,
    submit,
    done: (ended) => `Ended ${count(ended, "session")}.`,
  });
}

export function Sessions() {
  const end = (item) =>
    html`
      <${Button} class="danger" aria-label="End the session of ${actorName(item.actor)}"
        onClick=${() => endSessions(item)}>End<//>`;
  const columns = [
    { label: "Who", kind: "main", cell: ({ actor }) => trailLink(actor, actorName(actor)) },
    { label: "From", cell: (item) => item.address },
    { label: "Signed in", cell: (item) => time(item.created_at) },
    { label: "Last active", cell: (item) => time(item.last_used_at) },
    { label: "", kind: "buttons", cell: end },
  ];
  return html`
    <${Toolbar} text="Everyone who is signed in to this page." />
    <${Table} label="Sessions" columns=${columns} list=${usePages(() => pages("/v1/sessions"))}>
      <${Empty} title="No sessions" />
    <//>`;
}
