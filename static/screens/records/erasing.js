// Deleting and purging. Each question says what will be lost, and applies only while that is still so.

import {
  atVersion,
  batchPath,
  filePath,
  get,
  getAll,
  headOf,
  send,
  trashSeconds,
  unlessMissing,
} from "../../core/api.js";
import { count, period, size, someOf, sum } from "../../core/format.js";
import { go, link } from "../../core/routes.js";
import { can } from "../../core/session.js";
import { html } from "../../core/ui.js";
import { Field } from "../../parts/controls.js";
import { actOnFacts } from "../../parts/dialog.js";
import { notify } from "../../parts/notices.js";
import { restoreFromTrash, trashPath } from "./trash.js";

export const ELSEWHERE =
  "Copies in other batches stay, and so do those in backups and snapshots until these are deleted.";

export const Losses = ({ items }) => html`<ul>${items.filter(Boolean).map((item) => html`<li>${item}</li>`)}</ul>`;

const contents = (batch) => `${count(batch.file_count, "file")} (${size(batch.size)})`;

export async function deleteBatch(address) {
  const { collection, batch: id } = address;
  const describe = ({ batch, seconds }) =>
    seconds
      ? html`
        <p>
          This moves ${contents(batch)} and every earlier version to the trash, where it can be restored
          for ${period(seconds)}.
        </p>`
      : html`
        <p>This collection keeps no trash, so this erases ${contents(batch)} and every earlier version for good.</p>`;
  const deleted = await actOnFacts({
    title: `Delete ${id}?`,
    survey: async () => ({ batch: await headOf(address), seconds: await trashSeconds(collection) }),
    describe,
    confirm: "Delete batch",
    submit: ({ batch }) => send("DELETE", batchPath(address), { headers: atVersion(batch.version) }),
  });
  if (!deleted) return;
  const undo = async () => {
    const entries = await getAll(trashPath(collection), { batch: id });
    const entry = entries.find(({ version }) => version === deleted.batch.version);
    if (!entry) throw new Error(`${id} is no longer in the trash.`);
    await restoreFromTrash(collection, entry);
  };
  go(link({ collection }));
  notify(`Deleted ${id}.`, { undo: deleted.seconds > 0 && undo });
}

export function purgeBatch(address) {
  const mayRead = can("read", address.collection);
  const survey = async () => {
    const batch = mayRead && (await headOf(address).catch(unlessMissing));
    const trashed = await getAll(trashPath(address.collection), { batch: address.batch });
    if (mayRead && !batch && !trashed.length) throw new Error(`Nothing is stored under ${address.batch}.`);
    return {
      batch,
      trashed,
      versions: batch && (await getAll(`${batchPath(address)}/versions`, { columns: "," })).length,
    };
  };
  const losses = ({ batch, trashed, versions }) => [
    batch && `${contents(batch)} of the current version`,
    batch && `${count(versions, "version")} in all, with their files, attributes and annotations`,
    !mayRead && "The batch under this id, if there is one, with all its versions",
    trashed.length > 0 &&
      `${count(trashed.length, "entry")} of the trash under this id, with ${count(sum(trashed, "file_count"), "file")}`,
  ];
  const describe = (facts) => html`
    <p>This erases for good, without the trash:</p>
    <${Losses} items=${losses(facts)} />
    <p>The audit trail keeps the id and the files' names. ${ELSEWHERE}</p>
    <${Field} label="Type the id to confirm" name="id" required />`;
  const submit = async ({ batch }, { id }) => {
    if (id.normalize() !== address.batch.trim()) throw new Error(`That is not ${address.batch}.`);
    const headers = batch ? atVersion(batch.version) : mayRead && { "If-None-Match": "*" };
    await send("DELETE", `${batchPath(address)}?purge=true`, { headers });
  };
  const done = `Purged ${address.batch}.`;
  return actOnFacts({ title: `Purge ${address.batch}?`, survey, describe, confirm: "Purge", submit, done });
}

export function purgeFile(batch, name) {
  const losses = ({ names, content_count, size: bytes }) => [
    `${name}, from every version of ${batch.batch}`,
    names.length > 1 && `The same file under its earlier names: ${someOf(names.filter((other) => other !== name))}`,
    `${count(content_count, "content")} that it has had, ${size(bytes)} in all. Another file that has one keeps it`,
    "Its attributes and annotations",
  ];
  const describe = (preview) => html`
    <p>This erases for good:</p>
    <${Losses} items=${losses(preview)} />
    <p>The audit trail keeps its name until that is redacted, and the trash what it has of an earlier batch.</p>
    <p>${ELSEWHERE}</p>`;
  const submit = ({ blake3 }) => {
    const headers = blake3 ? { "If-Match": `"${blake3}"` } : { "If-None-Match": "*" };
    return send("DELETE", filePath(batch, "files", name, { purge: true }), { headers });
  };
  const survey = () => get(filePath(batch, "purge-preview", name));
  return actOnFacts({ title: `Purge ${name}?`, survey, describe, confirm: "Purge", submit, done: `Purged ${name}.` });
}
