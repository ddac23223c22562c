// A field for a batch's id. It says whether there is such a batch, so that a typing error files nothing out of sight.

import { collectionPath, get, headOf, query, unlessMissing } from "../core/api.js";
import { count, fold } from "../core/format.js";
import { useLoad } from "../core/loading.js";
import { can } from "../core/session.js";
import { html, useState } from "../core/ui.js";
import { Field } from "./controls.js";

const PAUSE_MILLISECONDS = 200;

async function lookUp(collection, batch, signal) {
  if (!batch || !can("read", collection)) return null;
  await new Promise((resolve) => setTimeout(resolve, PAUSE_MILLISECONDS));
  const [{ items }, existing] = await Promise.all([
    get(`${collectionPath(collection)}/batches${query({ q: batch, limit: 20, columns: "," })}`, signal),
    headOf({ collection, batch }, signal).catch(unlessMissing),
  ]);
  return { existing, ids: items.map((item) => item.batch).filter((id) => fold(id).startsWith(fold(batch))) };
}

function hintFor(batch, found) {
  if (!found) return "An id that no batch has makes a new one.";
  if (found.existing) return `This batch has ${count(found.existing.file_count, "file")}.`;
  const twin = found.ids.find((id) => fold(id) === fold(batch));
  const makesNew = "There is no such batch, so this makes a new one.";
  return twin ? html`${makesNew} <strong class="error">Did you mean ${twin}?</strong>` : makesNew;
}

/** Its children show only for an id that is new. */
export function BatchField({ collection, children, ...field }) {
  const [batch, setBatch] = useState("");
  const { value: found } = useLoad((signal) => lookUp(collection, batch, signal), `${collection}/${batch}`);
  return html`
    <${Field} label="Batch id" name="batch" placeholder="CL-2026-0042" suggestions=${found?.ids ?? []}
      hint=${hintFor(batch, found)} onInput=${(event) => setBatch(event.target.value.trim())} ...${field} />
    ${found && !found.existing && children}`;
}
