// Renaming, removing, moving and copying files.

import { batchPath, collectionNames, collectionPath, get } from "../../core/api.js";
import { addFiles, change, clashOver, newKey } from "../../core/changes.js";
import { asFileName, count, someOf } from "../../core/format.js";
import { refresh, useLoad } from "../../core/loading.js";
import { link } from "../../core/routes.js";
import { can } from "../../core/session.js";
import { html, useState } from "../../core/ui.js";
import { AttributeEditor, editedAttributes } from "../../parts/attributes.js";
import { BatchField } from "../../parts/batch-field.js";
import { Field } from "../../parts/controls.js";
import { act } from "../../parts/dialog.js";
import { notify } from "../../parts/notices.js";
import { aboutPruning } from "./versions.js";

const namesOf = (files) => files.map((file) => file.name);
const subject = (files) => (files.length === 1 ? files[0].name : count(files.length, "file"));

/** Resolves to the new name. */
export function renameFile(batch, file) {
  const submit = async (values) => {
    const name = asFileName(values.name);
    const clash = (current) =>
      clashOver([file])(current) || (namesOf(current.files).includes(name) && `There is already a file ${name}.`);
    if (name === file.name) return name;
    if (clash(batch)) throw new Error(clash(batch));
    await change(batch, { rename: { [file.name]: name } }, clash);
    return name;
  };
  const body = html`
    <${Field} label="New name" name="name" value=${file.name} required hint="A slash puts it in a folder." />`;
  return act({ title: `Rename ${file.name}`, body, confirm: "Rename", submit });
}

export async function removeFiles(batch, files) {
  const policy = await get(collectionPath(batch.collection));
  const body = `The new version will not have ${someOf(namesOf(files))}. ${aboutPruning(policy)}`;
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

function Destination({ source, collections }) {
  const [collection, setCollection] = useState(collections.includes(source) ? source : collections[0]);
  const loadPolicy = (signal) => can("read", collection) && get(collectionPath(collection), signal);
  const declared = Object.keys(useLoad(loadPolicy, collection).value?.attributes ?? {});
  const editor = html`
    <h3>Attributes of the new batch</h3><${AttributeEditor} key=${collection} of=${{}} offered=${declared} />`;
  return html`
    <${BatchField} label="To the batch" collection=${collection} required>${declared.length > 0 && editor}<//>
    <${Field} label="In the collection" name="collection" options=${collections} value=${collection}
      onInput=${(event) => setCollection(event.target.value)} />
    ${!can("read", collection) && editor}`;
}

export async function copyFiles(batch, files, mayMove) {
  const collections = (await collectionNames()).filter((name) => can("append", name));
  const ways = [
    mayMove && ["move", "Move: the new version here will not have them"],
    ["copy", "Copy: they stay here too"],
  ];
  const body = html`
    <${Destination} source=${batch.collection} collections=${collections} />
    <${Field} label="How" name="way" options=${ways.filter(Boolean)} />`;
  const keys = new Map();
  const submit = async (values) => {
    const { way } = values;
    const target = { collection: values.collection, batch: values.batch };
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
    if (!keys.has(attempt)) keys.set(attempt, newKey());
    const entries = namesOf(files).map((name) => [name, { from: from(name) }]);
    const options = { keepsBoth: can("read", target.collection), attributes: editedAttributes(values) };
    await addFiles(target, entries, { key: keys.get(attempt), ...options });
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
