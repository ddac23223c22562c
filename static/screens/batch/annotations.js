// A file's annotations. No version keeps one, so a change first makes sure that it is still as it was shown.

import { batchPath, filePath, get, parseExactly, query, send } from "../../core/api.js";
import { valueText } from "../../core/format.js";
import { useLoad } from "../../core/loading.js";
import { html } from "../../core/ui.js";
import { Button, Card, Facts, Field } from "../../parts/controls.js";
import { act, actOnFacts } from "../../parts/dialog.js";

const pathOf = (batch, file, kind) => filePath(batch, `annotations/${encodeURIComponent(kind)}`, file.name);
const onThisContent = (file) => ({ "If-Match": `"${file.blake3}"` });

function Fields({ of }) {
  return html`<${Facts} pairs=${Object.entries(of).map(([name, field]) => [name, valueText(field)])} />`;
}

/** Plain words become the field `text`. */
function parsed(text) {
  try {
    return text.startsWith("{") ? parseExactly(text) : { text };
  } catch (cause) {
    throw new Error("What starts with { must be a JSON object.", { cause });
  }
}

const Editor = ({ value }) =>
  html`<${Field} label="Words, or a JSON object" name="json" as="textarea" rows="8" required value=${value} />`;

function add(batch, file) {
  const headers = { ...onThisContent(file), "If-None-Match": "*" };
  const submit = ({ kind, json }) => send("PUT", pathOf(batch, file, kind), { json: parsed(json), headers });
  const body = html`<${Field} label="Kind" name="kind" required placeholder="note" /><${Editor} />`;
  return act({ title: "New annotation", body, confirm: "Save", submit });
}

function edit(batch, file, kind) {
  const path = pathOf(batch, file, kind);
  let first;
  const describe = (annotation) => html`
    <p>The text that this replaces is erased.</p>
    ${(first ??= annotation) !== annotation && html`<div class="banner"><${Fields} of=${annotation} /></div>`}
    <${Editor} value=${JSON.stringify(first, null, 2)} />`;
  const submit = (_, { json }) => send("PUT", path, { json: parsed(json), headers: onThisContent(file) });
  const question = { title: `Edit the annotation ${kind}`, confirm: "Save", isDangerous: false };
  return actOnFacts({ ...question, survey: () => get(path), describe, submit });
}

function remove(batch, file, kind) {
  const path = pathOf(batch, file, kind);
  return actOnFacts({
    title: `Delete the annotation ${kind}?`,
    survey: () => get(path),
    describe: (annotation) =>
      html`<p>This is erased for good, and no version keeps it:</p><${Fields} of=${annotation} />`,
    confirm: "Delete",
    submit: () => send("DELETE", path, { headers: onThisContent(file) }),
  });
}

export function Annotations({ batch, file, mayChange }) {
  const path = batchPath(batch) + query({ version: batch.version, name: file.name, annotations: "*" });
  const load = async (signal) => Object.entries((await get(path, signal)).files[0].annotations);
  const { value, error } = useLoad(load, path);
  const buttons = (kind) => html`
    <div class="actions">
      <${Button} aria-label="Edit the annotation ${kind}" onClick=${() => edit(batch, file, kind)}>Edit<//>
      <${Button} aria-label="Delete the annotation ${kind}" onClick=${() => remove(batch, file, kind)}>Delete<//>
    </div>`;
  const one = ([kind, annotation]) =>
    html`<div class="heading"><h3>${kind}</h3>${mayChange && buttons(kind)}</div><${Fields} of=${annotation} />`;
  const adder = html`<${Button} aria-label="Add an annotation" onClick=${() => add(batch, file)}>Add<//>`;
  const none = html`<p class="quiet">${error?.message ?? (value ? "None" : "Loading…")}</p>`;
  return html`<${Card} title="Annotations" actions=${mayChange && adder}>${value?.length ? value.map(one) : none}<//>`;
}
