// Deleting, purging and redacting. Each question says what will be lost, and applies only while that is still so.

import { atVersion, batchPath, filePath, getAll, send } from "../../core/api.js";
import { explainChange, noteDeletion } from "../../core/changes.js";
import { and, count, period, size, someOf, sum } from "../../core/format.js";
import { go, link } from "../../core/routes.js";
import { can } from "../../core/session.js";
import { html, useState } from "../../core/ui.js";
import { Check, Field, valuesOf } from "../../parts/controls.js";
import { act, ask } from "../../parts/dialog.js";
import { notify } from "../../parts/notices.js";
import { restoreFromTrash, trashPath } from "./trash.js";

const ELSEWHERE = "Copies in other batches stay, and so do those in backups and snapshots until these are deleted.";

const asShown = (batch) => ({ headers: batch?.version && atVersion(batch.version) });
const versionsOf = (batch) => getAll(`${batchPath(batch)}/versions`);
const Losses = ({ items }) => html`<ul>${items.filter(Boolean).map((item) => html`<li>${item}</li>`)}</ul>`;

export async function deleteBatch(batch, { trash_seconds }) {
  const contents = `${count(batch.file_count, "file")} (${size(batch.size)}) and every earlier version`;
  const body = trash_seconds
    ? `This moves ${contents} to the trash, where it can be restored for ${period(trash_seconds)}.`
    : `This collection keeps no trash, so this erases ${contents} for good.`;
  const submit = () => send("DELETE", batchPath(batch), asShown(batch)).catch(explainChange);
  if (!(await ask({ title: `Delete ${batch.batch}?`, body, confirm: "Delete batch", isDangerous: true, submit })))
    return;
  const undo = async () => {
    const entries = await getAll(trashPath(batch.collection), { batch: batch.batch });
    const entry = entries.find(({ version }) => version === batch.version);
    if (!entry) throw new Error(`${batch.batch} is no longer in the trash.`);
    await restoreFromTrash(batch.collection, entry);
  };
  noteDeletion(batch);
  go(link({ collection: batch.collection }));
  notify(`Deleted ${batch.batch}.`, { undo: trash_seconds > 0 && undo });
}

/** `current` is null where the id has no live batch, or the user may not read it. */
export async function purgeBatch(address, current) {
  const [versions, trashed] = await Promise.all([
    current && versionsOf(current),
    getAll(trashPath(address.collection), { batch: address.batch }),
  ]);
  const losses = [
    current && `${count(current.file_count, "file")} (${size(current.size)}) of the current version`,
    current && `${count(versions.length, "version")} in all, with their files, attributes and annotations`,
    !can("read", address.collection) && "The batch under this id, if there is one, with all its versions",
    trashed.length > 0 &&
      `${count(trashed.length, "entry")} of the trash under this id, with ${count(sum(trashed, "file_count"), "file")}`,
  ];
  if (!losses.some(Boolean)) throw new Error(`Nothing is stored under ${address.batch}.`);
  const body = html`
    <p>This erases for good, without the trash:</p>
    <${Losses} items=${losses} />
    <p>The audit trail keeps the id and the files' names. ${ELSEWHERE}</p>
    <${Field} label="Type the id to confirm" name="id" required />`;
  const submit = async ({ id }) => {
    if (id.normalize() !== address.batch.trim()) throw new Error(`That is not ${address.batch}.`);
    await send("DELETE", `${batchPath(address)}?purge=true`, asShown(current)).catch(explainChange);
    if (current) noteDeletion(current);
  };
  return act({
    title: `Purge ${address.batch}?`,
    body,
    confirm: "Purge",
    isDangerous: true,
    submit,
    done: `Purged ${address.batch}.`,
  });
}

/** A purge follows a file back through its renames. */
function earlierNames(versions, name) {
  const names = new Set([name]);
  for (const { changes } of versions) {
    for (const [from, to] of Object.entries(changes.renamed)) if (names.has(to)) names.add(from);
  }
  return [...names].slice(1);
}

export async function purgeFile(batch, name) {
  const [history, versions] = await Promise.all([getAll(filePath(batch, "history", name)), versionsOf(batch)]);
  const contents = [...new Map(history.filter((item) => !item.removed).map((item) => [item.blake3, item])).values()];
  const renamed = earlierNames(versions, name);
  const losses = [
    `${name}, from every version of ${batch.batch}`,
    `${count(contents.length, "content")} that it has had under this name, ${size(sum(contents, "size"))} in all`,
    renamed.length > 0 && `What it was before it was renamed, as ${someOf(renamed)}`,
    "Its attributes and annotations",
  ];
  const body = html`
    <p>This erases for good:</p>
    <${Losses} items=${losses} />
    <p>The audit trail keeps its name until that is redacted. The trash keeps what it has of an earlier batch under this id. ${ELSEWHERE}</p>`;
  const current = history[0].removed ? {} : { headers: { "If-Match": `"${history[0].blake3}"` } };
  const submit = () => send("DELETE", filePath(batch, "files", name, { purge: true }), current).catch(explainChange);
  return act({ title: `Purge ${name}?`, body, confirm: "Purge", isDangerous: true, submit, done: `Purged ${name}.` });
}

const lines = (text = "") =>
  text
    .split(/[\r\n]+/)
    .map((line) => line.trim())
    .filter(Boolean);

function redactionOf(values) {
  return {
    attributes: [...new Set([...values.all("attribute"), ...lines(values.attributes)])],
    annotations: lines(values.annotations),
    names: values.all_names ? ["*"] : lines(values.names),
    reason: values.reason || undefined,
  };
}

function lossesOf({ attributes, annotations, names }) {
  const which = names[0] === "*" ? "all files that are erased" : and(names);
  return [
    attributes.length > 0 &&
      `Every value of ${and(attributes)}, on the batch and its files, in every version and in the trash`,
    annotations.length > 0 && `The ${and(annotations)} annotations of every file, which no processor will write again`,
    names.length > 0 && `The names of ${which}, from the audit trail`,
  ].filter(Boolean);
}

function RedactionFields({ known }) {
  const [losses, setLosses] = useState([]);
  return html`
    <div class="stack" onInput=${({ target }) => setLosses(lossesOf(redactionOf(valuesOf(target.form))))}>
      ${known.length > 0 && html`<fieldset><legend>Attributes</legend>${known.map((name) => html`<${Check} name="attribute" value=${name} label=${name} />`)}</fieldset>`}
      <${Field} label=${known.length ? "Other attributes" : "Attributes"} name="attributes" as="textarea" rows="1" placeholder="One on each line" />
      <${Field} label="Kinds of annotation" name="annotations" as="textarea" rows="1" placeholder="ocr" />
      <${Field} label="Names of erased files" name="names" as="textarea" rows="1" placeholder="One on each line" />
      <${Check} name="all_names" label="The names of all erased files" />
      <${Field} label="Reason" name="reason" hint="The audit trail keeps it for ever, so leave the secret out." />
      <div class="banner stack" role="status">
        ${losses.length ? html`<strong>This erases for good:</strong><${Losses} items=${losses} /><p>${ELSEWHERE}</p>` : "Choose what to erase."}
      </div>
    </div>`;
}

export async function redact(address, current) {
  const sets = current ? [current, ...current.files, ...(await versionsOf(current))] : [];
  const known = [...new Set(sets.flatMap((item) => Object.keys(item.attributes)))].sort();
  const submit = (values) => {
    const json = redactionOf(values);
    if (!lossesOf(json).length) throw new Error("Choose what to erase.");
    return send("POST", `${batchPath(address)}/redact`, { json });
  };
  const done = ({ unknown_attributes: unknown }) =>
    unknown.length ? `Redacted, but nothing had ${and(unknown)}.` : "Redacted.";
  return act({
    title: `Redact ${address.batch}`,
    body: html`<${RedactionFields} known=${known} />`,
    confirm: "Redact",
    isDangerous: true,
    submit,
    done,
  });
}
