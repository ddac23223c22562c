// The viewer's side: a file's facts, attributes and history.

import { filePath, getAll } from "../../core/api.js";
import { actor, clock, size, time } from "../../core/format.js";
import { link, replace } from "../../core/routes.js";
import { can } from "../../core/session.js";
import { html } from "../../core/ui.js";
import { Attributes } from "../../parts/attributes.js";
import { Button, Card, Facts } from "../../parts/controls.js";
import { tell } from "../../parts/dialog.js";
import { purgeFile } from "../records/erasing.js";
import { Annotations } from "./annotations.js";
import { editAttributes } from "./edit-attributes.js";
import { copyFiles, removeFiles, renameFile } from "./file-actions.js";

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
          <${Button} when=${can("delete", batch.collection)} class="danger"
            onClick=${async () => (await purgeFile(batch, file.name)) && close()}>Purge<//>
        </div>
      <//>
      <${Card} title="File attributes" actions=${edit}><${Attributes} of=${file.attributes} /><//>
      <${Annotations} batch=${batch} file=${file} mayChange=${may("annotate")} />
    </div>`;
}
