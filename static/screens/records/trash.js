// The trash of a collection, or of one id.

import { collectionPath, pages, send } from "../../core/api.js";
import { actor, count, size, time } from "../../core/format.js";
import { refresh, usePages } from "../../core/loading.js";
import { go, link } from "../../core/routes.js";
import { can } from "../../core/session.js";
import { html } from "../../core/ui.js";
import { Badge, Button, Empty, Field, Form } from "../../parts/controls.js";
import { act } from "../../parts/dialog.js";
import { Table } from "../../parts/lists.js";
import { notify } from "../../parts/notices.js";
import { releaseFromId } from "./holds.js";

export const trashPath = (collection) => `${collectionPath(collection)}/trash`;

export async function restoreFromTrash(collection, entry) {
  const batch = await send("POST", `${trashPath(collection)}/${entry.id}/restore`);
  notify(html`Restored <a href=${link(batch)}>${batch.batch}</a>.`);
  refresh();
}

function erase(collection, entry) {
  const body =
    `This erases ${count(entry.file_count, "file")} (${size(entry.size)}), with all earlier versions, attributes and ` +
    `annotations. It cannot be undone. The audit trail keeps the id and the files' names.`;
  const submit = () => send("DELETE", `${trashPath(collection)}/${entry.id}`);
  return act({
    title: `Erase ${entry.batch} for good?`,
    body,
    confirm: "Erase",
    isDangerous: true,
    submit,
    done: `Erased ${entry.batch}.`,
  });
}

/** With a `batch`, it shows only that id's entries, and nothing where there are none. */
export function Trash({ collection, batch, parameters }) {
  const id = batch ?? parameters.get("id");
  const list = usePages(() => pages(trashPath(collection), { batch: id, limit: 100 }));
  const buttons = (entry) => html`
    <${Button} aria-label="Restore ${entry.batch}" onClick=${() => restoreFromTrash(collection, entry)}>Restore<//>
    <${Button} class="danger" aria-label="Erase ${entry.batch}" disabled=${entry.holds.length > 0}
      onClick=${() => erase(collection, entry)}>Erase<//>`;
  const release = (entry, { name }) =>
    html`<${Button} onClick=${() => releaseFromId({ collection, batch: entry.batch }, name)}>Release ${name}<//>`;
  const held = (entry) => html`
    <${Badge} kind="warning">On hold: ${entry.holds.map((hold) => hold.name).join(", ")}<//>
    ${
      can("retain", collection) && html`<div class="actions">${entry.holds.map((hold) => release(entry, hold))}</div>`
    }`;
  const columns = [
    {
      label: "In the trash",
      kind: "main",
      cell: (entry) => html`<a href=${link({ collection, batch: entry.batch }, { tab: "records" })}>${entry.batch}</a>`,
    },
    { label: "Contents", cell: (entry) => `${count(entry.file_count, "file")} · ${size(entry.size)}` },
    {
      label: "Since",
      cell: (entry) =>
        `${time(entry.deleted_at)}, ${entry.reason === "expired" ? "when it expired" : `by ${actor(entry)}`}`,
    },
    {
      label: "Will be erased",
      cell: (entry) => (entry.holds.length ? held(entry) : entry.erase_at && time(entry.erase_at)),
    },
    { label: "", kind: "buttons", cell: buttons },
  ];
  const find = (values) => go(link({ collection }, { tab: "trash", ...values }));
  const none = id ? "The trash has nothing under that id" : "The trash is empty";
  const filter = html`
    <${Form} class="filters" role="search" onValues=${find}>
      <${Field} label="Batch id" name="id" type="search" value=${id} isFirst />
      <button>Find</button>
    <//>`;
  return html`
    ${!batch && filter}
    <${Table} label="Trash" columns=${columns} list=${list}>
      ${!batch && html`<${Empty} title=${none}>Deleted and expired batches wait here before they are erased.<//>`}
    <//>`;
}
