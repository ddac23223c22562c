// Setting and releasing holds, and the list of those in force.

import { atVersion, batchPath, collectionPath, getAll, pages, send, sendToEnd } from "../../core/api.js";
import { explainChange } from "../../core/changes.js";
import { count, number, someOf, sum, time } from "../../core/format.js";
import { usePages } from "../../core/loading.js";
import { link } from "../../core/routes.js";
import { can } from "../../core/session.js";
import { html } from "../../core/ui.js";
import { Button, Empty, Field, Toolbar } from "../../parts/controls.js";
import { act, tell } from "../../parts/dialog.js";
import { Table } from "../../parts/lists.js";

const IDS_AT_ONCE = 10_000;
const EFFECT =
  "Until the hold is released, nothing under it can be deleted, purged, redacted or expire. New versions go on.";

const holdPath = (collection, name) => `${collectionPath(collection)}/holds/${encodeURIComponent(name)}`;

async function holdFields(collection) {
  const names = (await getAll(`${collectionPath(collection)}/holds`)).map((hold) => hold.name);
  return html`
    <${Field} label="Name of the hold" name="name" required suggestions=${names} placeholder="smith-v-acme"
      hint="One name for each matter, so that each can be released by itself." />
    <${Field} label="Reason" name="reason" placeholder="Case 2026-CV-0042" hint="The audit trail keeps it for ever." />`;
}

export async function holdBatch(batch) {
  const mayName = can("retain", batch.collection);
  const submit = ({ name, reason }) =>
    mayName
      ? send("PUT", `${batchPath(batch)}/holds/${encodeURIComponent(name)}`, { json: { reason: reason || undefined } })
      : send("PATCH", batchPath(batch), { json: { hold: true } });
  const fields = mayName
    ? await holdFields(batch.collection)
    : html`<p>You will not be able to release it yourself.</p>`;
  return act({
    title: `Put ${batch.batch} on hold`,
    body: html`<p>${EFFECT}</p>${fields}`,
    confirm: "Set the hold",
    submit,
  });
}

/** Without `batches`, it asks for their ids. */
export async function holdBatches(collection, batches) {
  const submit = async ({ name, reason, ids }) => {
    const chosen = batches ?? [...new Set(ids.split(/[\r\n\t]+/).map((id) => id.trim()))].filter(Boolean);
    const answers = [];
    for (let start = 0; start < chosen.length; start += IDS_AT_ONCE) {
      const json = { reason: reason || undefined, batches: chosen.slice(start, start + IDS_AT_ONCE) };
      answers.push(...(await sendToEnd("POST", holdPath(collection, name), {}, json)));
    }
    const [missing, full] = ["missing", "full"].map((list) => answers.flatMap((answer) => answer[list] ?? []));
    return {
      text: `Put ${count(sum(answers, "held"), "batch")} under ${name}.`,
      missing,
      full,
    };
  };
  const body = html`
    <p>${EFFECT} A batch that is stored later is not held.</p>
    ${await holdFields(collection)}
    ${!batches && html`<${Field} label="Batch ids" name="ids" as="textarea" rows="6" required hint="One on each line" />`}`;
  const title = `Put ${batches ? count(batches.length, "batch") : "batches"} on hold`;
  const {
    text,
    missing = [],
    full = [],
  } = (await act({ title, body, confirm: "Set the hold", submit, done: (answer) => answer.text })) ?? {};
  const lacking = (ids, label) =>
    ids.length > 0 && html`<${Field} label=${label} as="textarea" rows="4" readOnly value=${ids.join("\n")} />`;
  if (missing.length + full.length === 0) return;
  await tell(
    `${number(missing.length + full.length)} could not be held`,
    html`
    <p>${text}</p>
    ${lacking(missing, "There is no batch under these ids")} ${lacking(full, "These have as many holds as a batch can")}`,
  );
}

function afterRelease({ holds, expires_at, retain_until }, name) {
  const others = holds.map((hold) => hold.name).filter((other) => other !== name);
  if (others.length) return `It stays under ${someOf(others)}.`;
  if (new Date(retain_until ?? 0) > new Date())
    return `This is its last hold. It stays retained until ${time(retain_until)}.`;
  if (!expires_at) return "This is its last hold, so it can then be deleted.";
  return new Date(expires_at) > new Date()
    ? `This is its last hold, so it can then be deleted, and it will expire on ${time(expires_at)}.`
    : html`<strong class="error">Its expiry, ${time(expires_at)}, has passed, so it goes to the trash at once, and is erased from there.</strong>`;
}

/** It applies only to the batch as it was shown, since what follows depends on its other holds. */
export function releaseHold(batch, name) {
  const submit = () =>
    send("DELETE", `${batchPath(batch)}/holds/${encodeURIComponent(name)}`, {
      headers: atVersion(batch.version),
    }).catch(explainChange);
  const body = html`<p>${afterRelease(batch, name)}</p>`;
  return act({
    title: `Release ${name} from ${batch.batch}?`,
    body,
    confirm: "Release",
    isDangerous: true,
    submit,
    done: `Released ${name}.`,
  });
}

async function releaseEverywhere(collection, { name, batch_count, trash_count }) {
  const held =
    can("read", collection) && (await getAll(`${collectionPath(collection)}/batches`, { held_by: name, columns: "," }));
  const isPast = (when) => new Date(when ?? 0) <= new Date();
  const expiring =
    held &&
    held.filter(
      (batch) => batch.holds.length === 1 && batch.expires_at && isPast(batch.expires_at) && isPast(batch.retain_until),
    );
  const warning = !held
    ? "Those whose expiry has passed go to the trash at once."
    : expiring.length > 0 &&
      `The expiry of ${count(expiring.length, "batch")} has passed, so these go to the trash at once: ${someOf(expiring.map((batch) => batch.batch))}.`;
  const body = html`
    <p>This releases ${count(batch_count, "batch")}${trash_count > 0 && `, and ${number(trash_count)} in the trash`}. Those without another hold can then be deleted, and expire.</p>
    ${warning && html`<p><strong class="error">${warning}</strong></p>`}`;
  const submit = () => sendToEnd("DELETE", holdPath(collection, name));
  return act({
    title: `Release ${name} everywhere?`,
    body,
    confirm: "Release",
    isDangerous: true,
    submit,
    done: `Released ${name}.`,
  });
}

export function Holds({ collection }) {
  const mayRetain = can("retain", collection);
  const list = usePages(() => pages(`${collectionPath(collection)}/holds`));
  const name = (hold) =>
    can("read", collection)
      ? html`<a href=${link({ collection }, { held_by: hold.name })}>${hold.name}</a>`
      : hold.name;
  const release = (hold) =>
    html`<${Button} class="danger" aria-label="Release ${hold.name}" onClick=${() => releaseEverywhere(collection, hold)}>Release<//>`;
  const columns = [
    { label: "Hold", kind: "main", cell: name },
    { label: "Batches", cell: (hold) => number(hold.batch_count) },
    { label: "In the trash", cell: (hold) => number(hold.trash_count) },
    mayRetain && { label: "", kind: "buttons", cell: release },
  ];
  return html`
    <${Toolbar} text="A hold keeps batches from being erased, by anyone.">
      ${mayRetain && html`<${Button} onClick=${() => holdBatches(collection)}>Hold a list of ids<//>`}
    <//>
    <${Table} label="Holds" columns=${columns} list=${list}>
      <${Empty} title="No hold is in force">${mayRetain && "Set one on a batch, or on all results of a search."}<//>
    <//>`;
}
