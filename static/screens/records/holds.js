// Setting and releasing holds, and the list of those in force.

import {
  atVersion,
  batchPath,
  collectionPath,
  getAll,
  headOf,
  pages,
  send,
  sendToEnd,
  trashSeconds,
  unlessMissing,
} from "../../core/api.js";
import { count, isPast, number, someOf, sum, time } from "../../core/format.js";
import { usePages } from "../../core/loading.js";
import { link } from "../../core/routes.js";
import { can } from "../../core/session.js";
import { html } from "../../core/ui.js";
import { Button, Empty, Field, Toolbar } from "../../parts/controls.js";
import { act, actOnFacts, tell } from "../../parts/dialog.js";
import { Table } from "../../parts/lists.js";

const IDS_AT_ONCE = 10_000;
const EFFECT =
  "Until the hold is released, nothing under it can be deleted, purged, redacted or expire. New versions go on.";

const holdPath = (collection, name) => `${collectionPath(collection)}/holds/${encodeURIComponent(name)}`;

const holdNames = async (collection) => (await getAll(`${collectionPath(collection)}/holds`)).map((hold) => hold.name);

async function holdFields(collection) {
  const names = await holdNames(collection);
  return html`
    <${Field} label="Name of the hold" name="name" required suggestions=${names} placeholder="smith-v-acme"
      pattern="(?!\\.\\.?$).*"
      hint="One name for each matter, so that each can be released by itself." />
    <${Field} label="Reason" name="reason" placeholder="Case 2026-CV-0042"
      hint="The audit trail keeps it for ever." />`;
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
    ${
      !batches &&
      html`<${Field} label="Batch ids" name="ids" as="textarea" rows="6" required hint="One on each line" />`
    }`;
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
    ${lacking(missing, "There is no batch under these ids")}
    ${lacking(full, "These have as many holds as a batch can")}`,
  );
}

/** Nothing but this hold keeps it from its expiry. */
const isDue = ({ holds, expires_at, retain_until }) =>
  holds.length === 1 && expires_at && isPast(expires_at) && isPast(retain_until);

const whereItGoes = (seconds) =>
  seconds ? "to the trash at once" : "for good at once, since this collection keeps no trash";
const Warning = ({ children }) => html`<p><strong class="error">${children}</strong></p>`;

function afterRelease(batch, name) {
  const others = batch.holds.map((hold) => hold.name).filter((other) => other !== name);
  if (others.length) return `It stays under ${someOf(others)}.`;
  if (!isPast(batch.retain_until)) return `This is its last hold. It stays retained until ${time(batch.retain_until)}.`;
  const expiry = batch.expires_at ? `, and it will expire on ${time(batch.expires_at)}` : "";
  return `This is its last hold, so it can then be deleted${expiry}.`;
}

const Released = ({ batch, seconds, name }) =>
  isDue(batch)
    ? html`<${Warning}>Its expiry, ${time(batch.expires_at)}, has passed, so it goes ${whereItGoes(seconds)}.<//>`
    : html`<p>${afterRelease(batch, name)}</p>`;

export function releaseHold(address, name) {
  const path = `${batchPath(address)}/holds/${encodeURIComponent(name)}`;
  return actOnFacts({
    title: `Release ${name} from ${address.batch}?`,
    survey: async () => ({ batch: await headOf(address), seconds: await trashSeconds(address.collection) }),
    describe: (facts) => html`<${Released} ...${facts} name=${name} />`,
    confirm: "Release",
    submit: ({ batch }) => send("DELETE", path, { headers: atVersion(batch.version) }),
    done: `Released ${name}.`,
  });
}

/** It reaches the trash, and needs no right to read. Without a `name`, it asks for one. */
export async function releaseFromId(address, name) {
  const { collection, batch } = address;
  const choice = !name && html`<${Field} label="Hold" name="name" required options=${await holdNames(collection)} />`;
  const survey = async () => {
    const live = can("read", collection) && (await headOf(address).catch(unlessMissing));
    const isHeld = live && live.holds.some((hold) => hold.name === name);
    return isHeld ? { batch: live, seconds: await trashSeconds(collection) } : {};
  };
  const alsoLive = (facts) =>
    html`<p>This releases the live batch ${batch} too.</p><${Released} ...${facts} name=${name} />`;
  const describe = (facts) => html`
    ${choice}<p>Without another hold, what is under this id can then be erased, and expires if that is due.</p>
    ${facts.batch && alsoLive(facts)}`;
  const submit = async (_facts, values) => {
    const answers = await sendToEnd("DELETE", holdPath(collection, name ?? values.name), { batch });
    if (!sum(answers, "released")) throw new Error(`${batch} is not under that hold.`);
  };
  const title = `Release ${name ?? "a hold"} from ${batch}?`;
  return actOnFacts({ title, survey, describe, confirm: "Release", submit, done: "Released." });
}

function releaseEverywhere(collection, name) {
  const survey = async () => {
    const hold = (await getAll(`${collectionPath(collection)}/holds`)).find((other) => other.name === name);
    if (!hold) throw new Error(`${name} has been released meanwhile.`);
    if (!can("read", collection)) return hold;
    const held = await getAll(`${collectionPath(collection)}/batches`, { held_by: name, columns: "," });
    return { ...hold, due: held.filter(isDue).map((batch) => batch.batch), seconds: await trashSeconds(collection) };
  };
  const warning = ({ due, seconds }) =>
    !due
      ? "Those whose expiry has passed go at once, and for good where the collection keeps no trash."
      : due.length > 0 &&
        `The expiry of ${count(due.length, "batch")} has passed, so these go ${whereItGoes(seconds)}: ${someOf(due)}.`;
  const describe = (hold) => html`
    <p>This releases ${count(hold.batch_count, "batch")}, and ${number(hold.trash_count)} in the trash.</p>
    <p>Those without another hold can then be deleted, and expire.</p>
    ${warning(hold) && html`<${Warning}>${warning(hold)}<//>`}`;
  const submit = () => sendToEnd("DELETE", holdPath(collection, name));
  const done = `Released ${name}.`;
  return actOnFacts({ title: `Release ${name} everywhere?`, survey, describe, confirm: "Release", submit, done });
}

export function Holds({ collection }) {
  const mayRetain = can("retain", collection);
  const list = usePages(() => pages(`${collectionPath(collection)}/holds`));
  const name = (hold) =>
    can("read", collection)
      ? html`<a href=${link({ collection }, { held_by: hold.name })}>${hold.name}</a>`
      : hold.name;
  const release = (hold) =>
    html`
      <${Button} class="danger" aria-label="Release ${hold.name}"
        onClick=${() => releaseEverywhere(collection, hold.name)}>Release<//>`;
  const columns = [
    { label: "Hold", kind: "main", cell: name },
    { label: "Batches", cell: (hold) => number(hold.batch_count) },
    { label: "In the trash", cell: (hold) => number(hold.trash_count) },
    mayRetain && { label: "", kind: "buttons", cell: release },
  ];
  return html`
    <${Toolbar} text="A hold keeps batches from being erased, by anyone.">
      <${Button} when=${mayRetain} onClick=${() => holdBatches(collection)}>Hold a list of ids<//>
    <//>
    <${Table} label="Holds" columns=${columns} list=${list}>
      <${Empty} title="No hold is in force">${mayRetain && "Set one on a batch, or on all results of a search."}<//>
    <//>`;
}
