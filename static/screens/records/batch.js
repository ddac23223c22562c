// What keeps one batch, and what can erase it.

import { batchPath, send } from "../../core/api.js";
import { actor, dayOf, isPast, midnight, time } from "../../core/format.js";
import { can } from "../../core/session.js";
import { html } from "../../core/ui.js";
import { Button, Card, Facts, Field } from "../../parts/controls.js";
import { act, ask } from "../../parts/dialog.js";
import { purgeBatch, purgeFile } from "./erasing.js";
import { holdBatch, holdBatches, releaseFromId, releaseHold } from "./holds.js";
import { redact } from "./redaction.js";
import { Trash } from "./trash.js";

function HoldsCard({ address, current }) {
  const mayRetain = can("retain", address.collection);
  const hold = ({ name, reason, at, ...by }) => html`
    <li class="heading" key=${name}>
      <div><strong>${name}</strong><p>${reason}</p><p class="quiet">Set on ${time(at)} by ${actor(by)}</p></div>
      <${Button} when=${mayRetain} class="danger" aria-label="Release ${name}"
        onClick=${() => releaseHold(current, name)}>Release<//>
    </li>`;
  const add = () => (current ? holdBatch(current) : holdBatches(address.collection, [address.batch]));
  const holds = current?.holds.length
    ? html`<ul class="stack">${current.holds.map(hold)}</ul>`
    : html`<p class="quiet">None</p>`;
  const actions = html`
    <${Button} onClick=${add}>Add a hold<//>
    <${Button} when=${!current} onClick=${() => releaseFromId(address)}>Release a hold<//>`;
  const unseen = html`<p class="quiet">These apply to all that is under this id, in the trash too.</p>`;
  return html`<${Card} title="Holds" actions=${mayRetain && actions}>${current ? holds : unseen}<//>`;
}

const tomorrow = () => dayOf(midnight(dayOf(new Date()), 1));

function setDate(address, field, { title, text, value, ...input }) {
  const submit = ({ day }) => send("PATCH", batchPath(address), { json: { [field]: midnight(day) } });
  const body = html`
    <p>${text}</p><${Field} label="Date" name="day" type="date" value=${dayOf(value)} required ...${input}
    hint="It counts from the start of that day, where you are." />`;
  return act({ title, body, confirm: "Save", submit, done: "Saved." });
}

async function extendRetention(address, current) {
  const lastDay = current?.retain_until && new Date(current.retain_until) - 1;
  const body = html`
    <${Field} label="Retain until" name="day" type="date" required min=${tomorrow()} value=${dayOf(lastDay)}
    hint="Through the end of that day, where you are." />`;
  const until = await ask({
    title: "Extend the retention",
    body,
    confirm: "Continue",
    submit: ({ day }) => midnight(day, 1),
  });
  if (!until) return;
  const warning =
    `Nobody will be able to delete, purge or redact ${address.batch} before then, ` +
    `or to bring that date forward. Not even an administrator can.`;
  const submit = () => send("PATCH", batchPath(address), { json: { retain_until: until } });
  await act({ title: `Retain until ${time(until)}?`, body: warning, confirm: "Retain", isDangerous: true, submit });
}

function DatesCard({ address, current }) {
  const may = (right) => can(right, address.collection);
  const expiry = {
    title: "Set the expiry",
    value: current?.expires_at,
    min: tomorrow(),
    text: "The batch goes to the trash then, unless a hold or its retention keeps it.",
  };
  const creation = {
    title: "Correct the date of creation",
    value: current?.created_at,
    text: "It is what searches by date go by. A hold or a retention fixes it.",
  };
  const submit = () => send("PATCH", batchPath(address), { json: { expires_at: null } });
  const keep = () =>
    act({
      title: "Remove the expiry?",
      body: "The batch is then kept until it is deleted.",
      confirm: "Remove",
      submit,
    });
  const facts = current && [
    ["Created", time(current.created_at)],
    ["Retained until", current.retain_until ? time(current.retain_until) : "No retention"],
    ["Expires", current.expires_at ? time(current.expires_at) : "Never"],
  ];
  return html`
    <${Card} title="Retention">
      ${facts && html`<${Facts} pairs=${facts} />`}
      <div class="actions">
        <${Button} when=${may("retain")} onClick=${() => extendRetention(address, current)}>Extend the retention<//>
        <${Button} when=${may("delete")} onClick=${() => setDate(address, "expires_at", expiry)}>Set the expiry<//>
        <${Button} when=${may("delete") && current?.expires_at !== null} onClick=${keep}>Remove the expiry<//>
        <${Button} when=${may("admin")} onClick=${() => setDate(address, "created_at", creation)}>Correct the date<//>
      </div>
    <//>`;
}

function ErasureCard({ address, current }) {
  const isKept = current && (current.hold || !isPast(current.retain_until));
  const chooseFile = async () => {
    const names = current.files.slice(0, 1000).map((file) => file.name);
    const body = html`
      <${Field} label="File name" name="name" required suggestions=${names}
        hint="It can be one that only earlier versions have." />`;
    const name = await ask({ title: "Purge a file", body, confirm: "Continue", submit: (values) => values.name });
    if (name) await purgeFile(current, name);
  };
  return html`
    <${Card} title="Erasure">
      <p class="quiet">
        ${
          isKept
            ? "Nothing can be erased while a hold or the retention stands."
            : "These pass the trash by, and cannot be undone."
        }
      </p>
      <div class="actions">
        <${Button} class="danger" disabled=${isKept} onClick=${() => redact(address, current)}>Redact<//>
        <${Button} when=${current} class="danger" disabled=${isKept} onClick=${chooseFile}>Purge a file<//>
        <${Button} class="danger" disabled=${isKept} onClick=${() => purgeBatch(address)}>Purge the batch<//>
      </div>
    <//>`;
}

export function BatchRecords({ collection, batch, current }) {
  const may = (right) => can(right, collection);
  const subject = { address: { collection, batch }, current };
  return html`
    <div class="stack narrow">
      ${(current || may("retain")) && html`<${HoldsCard} ...${subject} />`}
      ${(current || !may("read")) && html`<${DatesCard} ...${subject} />`}
      ${may("delete") && html`<${Trash} collection=${collection} batch=${batch} /><${ErasureCard} ...${subject} />`}
    </div>`;
}
