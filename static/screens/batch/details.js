// The viewer's side: a file's facts, attributes, annotations and history.

import { batchPath, filePath, get, getAll, parseExactly, query, send } from "../../core/api.js";
import { actor, clock, size, time, valueText } from "../../core/format.js";
import { useLoad } from "../../core/loading.js";
import { link, replace } from "../../core/routes.js";
import { can } from "../../core/session.js";
import { html } from "../../core/ui.js";
import { Attributes } from "../../parts/attributes.js";
import { Button, Card, Facts, Field } from "../../parts/controls.js";
import { act, tell } from "../../parts/dialog.js";
import { purgeFile } from "../records/erasing.js";
import { editAttributes } from "./edit-attributes.js";
import { copyFiles, removeFiles, renameFile } from "./file-actions.js";

const annotationPath = (batch, file, kind) => filePath(batch, `annotations/${encodeURIComponent(kind)}`, file.name);

function editAnnotation(batch, file, kind, annotation = {}) {
  const body = html`
    ${kind ? html`<p>The text that this replaces is erased.</p>` : html`<${Field} label="Kind" name="kind" required placeholder="note" />`}
    <${Field} label="JSON object" name="json" as="textarea" rows="8" value=${JSON.stringify(annotation, null, 2)} />`;
  const submit = (values) => {
    const headers = { "If-Match": `"${file.blake3}"`, ...(!kind && { "If-None-Match": "*" }) };
    return send("PUT", annotationPath(batch, file, kind ?? values.kind), { json: parseExactly(values.json), headers });
  };
  return act({ title: kind ? `Edit the annotation ${kind}` : "New annotation", body, confirm: "Save", submit });
}

function deleteAnnotation(batch, file, kind) {
  const submit = () =>
    send("DELETE", annotationPath(batch, file, kind), { headers: { "If-Match": `"${file.blake3}"` } });
  const body = "It is erased for good, and no version keeps it.";
  return act({ title: `Delete the annotation ${kind}?`, body, confirm: "Delete", isDangerous: true, submit });
}

function Annotations({ batch, file, mayChange }) {
  const path = batchPath(batch) + query({ version: batch.version, name: file.name, annotations: "*" });
  const { value, error } = useLoad(async (signal) => Object.entries((await get(path, signal)).files[0].annotations));
  const one = ([kind, annotation]) => html`
    <div class="heading">
      <h3>${kind}</h3>
      ${
        mayChange &&
        html`
        <div class="actions">
          <${Button} aria-label="Edit the annotation ${kind}" onClick=${() => editAnnotation(batch, file, kind, annotation)}>Edit<//>
          <${Button} aria-label="Delete the annotation ${kind}" onClick=${() => deleteAnnotation(batch, file, kind)}>Delete<//>
        </div>`
      }
    </div>
    <div class="annotation"><${Facts} pairs=${Object.entries(annotation).map(([name, field]) => [name, valueText(field)])} /></div>`;
  const add =
    mayChange && html`<${Button} aria-label="Add an annotation" onClick=${() => editAnnotation(batch, file)}>Add<//>`;
  const otherwise = error?.message ?? (value ? "None" : "Loading…");
  return html`<${Card} title="Annotations" actions=${add}>${value?.length ? value.map(one) : html`<p class="quiet">${otherwise}</p>`}<//>`;
}

async function showHistory(batch, file) {
  const entry = (item) => {
    const when = item.at ? `${time(item.at)}, by ${actor(item)}` : "a version that is no longer kept";
    const text = `Version ${item.version}`;
    const version =
      item.removed || !item.at
        ? text
        : html`<a href=${link(batch, { version: item.version, file: file.name })}>${text}</a>`;
    return html`<li>${version}: ${item.removed ? "removed" : size(item.size)} <span class="quiet">${when}</span></li>`;
  };
  const items = await getAll(filePath(batch, "history", file.name));
  await tell(`The history of ${file.name}`, html`<ul>${items.map(entry)}</ul>`);
}

export function Details({ batch, file, isPinned, linkTo, close }) {
  const may = (right) => !isPinned && can(right, batch.collection);
  const { width, height, duration_seconds, captured_at } = file.media ?? {};
  const facts = [
    ["Type", file.content_type],
    ["Size", size(file.size)],
    ["Pixels", width && `${width} × ${height}`],
    ["Length", duration_seconds && clock(duration_seconds)],
    ["Captured", captured_at && time(captured_at)],
    ["Modified", time(file.modified_at)],
  ];
  const rename = async () => {
    const name = await renameFile(batch, file);
    if (name) replace(linkTo(name));
  };
  const changes = html`
    <${Button} onClick=${rename}>Rename<//>
    <${Button} onClick=${async () => (await copyFiles(batch, [file], true))?.isMoved && close()}>Move or copy<//>
    <${Button} class="danger" onClick=${async () => (await removeFiles(batch, [file])) && close()}>Remove<//>`;
  const edit =
    may("write") &&
    html`<${Button} aria-label="Edit attributes" onClick=${() => editAttributes(batch, [file])}>Edit<//>`;
  return html`
    <div class="details" tabindex="0" role="group" aria-label="Details">
      <${Card} title="File">
        <${Facts} pairs=${facts} />
        <div class="actions">
          <${Button} onClick=${() => showHistory(batch, file)}>History<//>
          ${may("write") && changes}
          ${can("delete", batch.collection) && html`<${Button} class="danger" onClick=${async () => (await purgeFile(batch, file.name)) && close()}>Purge<//>`}
        </div>
      <//>
      <${Card} title="File attributes" actions=${edit}><${Attributes} of=${file.attributes} /><//>
      <${Annotations} batch=${batch} file=${file} mayChange=${may("annotate")} />
    </div>`;
}
