// Storing files under an id, which works without the right to read.

import { count } from "../core/format.js";
import { link } from "../core/routes.js";
import { can } from "../core/session.js";
import { html, useRef, useState } from "../core/ui.js";
import { AttributeEditor, editedAttributes } from "../parts/attributes.js";
import { Card, Field, Form, Loading, valuesOf } from "../parts/controls.js";
import { startUpload } from "../upload/progress.js";
import { DropZone } from "../upload/zone.js";

function aboutNames(collection) {
  if (can("read", collection)) return "A name that the batch already has gets a number.";
  return can("write", collection)
    ? "A file replaces one of the same name, which the earlier version keeps."
    : "A name that the batch already has is refused.";
}

/** With a `batch`, it uploads to that one alone. */
export function UploadScreen({ collection, batch, policy }) {
  const frame = useRef(null);
  const [stored, setStored] = useState([]);
  const mayRead = can("read", collection);
  const onFiles = async (files) => {
    const form = frame.current.querySelector("form");
    const values = valuesOf(form);
    const address = { collection, batch: batch ?? values.batch };
    if (!address.batch) {
      form.elements.batch.focus();
      throw new Error(`Type the batch's id first, and then choose the ${count(files.length, "file")} again.`);
    }
    const text = await startUpload(address, files, { keepsBoth: mayRead, attributes: editedAttributes(values) });
    setStored((earlier) => [{ address, text }, ...earlier]);
  };
  const receipt = ({ address, text }) => html`<li>${mayRead ? html`<a href=${link(address)}>${text}</a>` : text}</li>`;
  if (policy === undefined) return html`<${Loading} />`;
  return html`
    <div class="stack narrow" ref=${frame}>
      <${Form} class="card" onValues=${() => frame.current.querySelector(".drop-zone button").focus()}>
        ${!batch && html`<${Field} label="Batch id" name="batch" placeholder="CL-2026-0042" hint="A new id makes a new batch." />`}
        <h2>Attributes to set</h2>
        <${AttributeEditor} of=${{}} offered=${Object.keys(policy?.attributes ?? {})} />
      <//>
      <${DropZone} onFiles=${onFiles}><p class="quiet">${aboutNames(collection)}</p><//>
      ${stored.length > 0 && html`<${Card} title="Stored from here"><ul>${stored.map(receipt)}</ul><//>`}
    </div>`;
}
