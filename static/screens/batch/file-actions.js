// Renaming, removing, moving and copying files.

import { batchPath, collectionPath, get, getAll, query, unlessMissing } from "../../core/api.js";
import { addFiles, change, clashOver } from "../../core/changes.js";
import { count, someOf } from "../../core/format.js";
import { refresh, useLoad } from "../../core/loading.js";
import { link } from "../../core/routes.js";
import { can } from "../../core/session.js";
import { html, useState } from "../../core/ui.js";
import { Field } from "../../parts/controls.js";
import { act } from "../../parts/dialog.js";
import { notify } from "../../parts/notices.js";

const namesOf = (files) => files.map((file) => file.name);
const subject = (files) => (files.length === 1 ? files[0].name : count(files.length, "file"));

/** Resolves to the new name. */
export function renameFile(batch, file) {
  const submit = async (values) => {
    const name = values.name.normalize().replaceAll("\\", "/");
    const clash = (current) =>
      clashOver([file])(current) || (namesOf(current.files).includes(name) && `There is already a file ${name}.`);
    if (name === file.name) return name;
    if (clash(batch)) throw new Error(clash(batch));
    await change(batch, { rename: { [file.name]: name } }, clash);
    return name;
  };
  const body = html`<${Field} label="New name" name="name" value=${file.name} required hint="A slash puts it in a folder." />`;
  return act({ title: `Rename ${file.name}`, body, confirm: "Rename", submit });
}

export async function removeFiles(batch, files) {
  const body = `The new version will not have ${someOf(namesOf(files))}. Earlier versions keep ${files.length > 1 ? "them" : "it"}.`;
  let before = batch.version;
  const clash = (current) => {
    before = current.version;
    return clashOver(files)(current);
  };
  const submit = () => change(batch, { remove: namesOf(files) }, clash);
  const after = await act({ title: `Remove ${subject(files)}?`, body, confirm: "Remove", isDangerous: true, submit });
  const changed = () => `The batch has changed again. Its version ${before} has the files.`;
  const undo = () => change(after, { restore: before }, changed).then(refresh);
  if (after) notify(`Removed ${subject(files)}.`, { undo });
  return after;
}

/** Says whether the id is that of a batch, so that a typing error does not file anything out of sight. */
function Destination({ source, collections }) {
  const [target, setTarget] = useState({
    collection: collections.includes(source.collection) ? source.collection : collections[0],
    batch: "",
  });
  const look = async (signal) => {
    if (!target.batch || !can("read", target.collection)) return null;
    await new Promise((resolve) => setTimeout(resolve, 200));
    const similar = get(
      `${collectionPath(target.collection)}/batches${query({ prefix: target.batch, limit: 10, columns: "," })}`,
      signal,
    );
    const [{ items }, exact] = await Promise.all([
      similar,
      get(`${batchPath(target)}?limit=1`, signal).catch(unlessMissing),
    ]);
    const hint = exact
      ? `It has ${count(exact.file_count, "file")}. A name that it has gets a number.`
      : "There is no such batch, so this makes a new one.";
    return { hint, ids: items.map((item) => item.batch) };
  };
  const { hint = "\u00a0", ids = [] } = useLoad(look, JSON.stringify(target)).value ?? {};
  const onInput = ({ target: { name, value } }) => setTarget({ ...target, [name]: value.trim() });
  return html`
    <${Field} label="To the batch" name="batch" required suggestions=${ids} hint=${hint} onInput=${onInput} />
    <${Field} label="In the collection" name="collection" options=${collections} value=${target.collection} onInput=${onInput} />`;
}

export async function copyFiles(batch, files, mayMove) {
  const collections = (await getAll("/v1/session/collections"))
    .map((item) => item.collection)
    .filter((name) => can("append", name));
  const ways = [
    mayMove && ["move", "Move: only earlier versions keep them here"],
    ["copy", "Copy: they stay here too"],
  ];
  const body = html`
    <${Destination} source=${batch} collections=${collections} />
    <${Field} label="How" name="way" options=${ways.filter(Boolean)} />`;
  const keys = new Map();
  const submit = async ({ way, ...target }) => {
    if (batchPath(target) === batchPath(batch)) throw new Error("That is the batch that they are in.");
    const isMoved = way === "move";
    const from = (name) => ({
      collection: batch.collection,
      batch: batch.batch,
      name,
      version: batch.version,
      remove: isMoved,
    });
    // Repeating it after a lost answer must not copy them twice.
    const attempt = JSON.stringify([way, target]);
    if (!keys.has(attempt)) keys.set(attempt, `page ${Math.random()}`);
    const entries = namesOf(files).map((name) => [name, { from: from(name) }]);
    await addFiles(target, entries, { key: keys.get(attempt), keepsBoth: can("read", target.collection) });
    return { target, isMoved };
  };
  const done = ({ target, isMoved }) =>
    html`${isMoved ? "Moved" : "Copied"} ${subject(files)} to <a href=${link(target)}>${target.batch}</a>.`;
  return act({
    title: `${mayMove ? "Move or copy" : "Copy"} ${subject(files)}`,
    body,
    confirm: "Continue",
    submit,
    done,
  });
}
