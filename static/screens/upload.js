// Storing files under an id, which works without the right to read.

import { headOf, unlessMissing } from "../core/api.js";
import { count, valueText } from "../core/format.js";
import { link } from "../core/routes.js";
import { can } from "../core/session.js";
import { html, useRef, useState } from "../core/ui.js";
import { AttributeEditor, editedAttributes } from "../parts/attributes.js";
import { BatchField } from "../parts/batch-field.js";
import { Card, Form, Loading, valuesOf } from "../parts/controls.js";
import { ask } from "../parts/dialog.js";
import { startUpload } from "../upload/progress.js";
import { DropZone } from "../upload/zone.js";

function aboutNames(collection) {
  if (can("read", collection)) return "A name that the batch already has gets a number.";
  return can("write", collection)
    ? "A file replaces one of the same name, which the earlier version keeps."
    : "A name that the batch already has is refused.";
}

/** Resolves to whether these attributes may be set. */
async function mayReplace(address, attributes) {
  if (!can("read", address.collection) || !Object.keys(attributes).length) return true;
  const present = (await headOf(address).catch(unlessMissing))?.attributes ?? {};
  const isReplaced = (name) => Object.hasOwn(present, name) && valueText(present[name]) !== valueText(attributes[name]);
  const line = (name) =>
    html`<li>${name}: <del>${valueText(present[name])}</del> → ${valueText(attributes[name])}</li>`;
  const lines = Object.keys(attributes).filter(isReplaced).map(line);
  const title = `Replace attributes of ${address.batch}?`;
  return (
    !lines.length || ask({ title, body: html`<ul>${lines}</ul>`, confirm: "Replace and upload", submit: () => true })
  );
}

/** With a `batch`, it uploads to that one alone. */
export function UploadScreen({ collection, batch, policy }) {
  const frame = useRef(null);
  const [stored, setStored] = useState([]);
  // Each upload gets an empty editor, so that one batch's attributes never go to the next.
  const [editor, setEditor] = useState(0);
  const mayRead = can("read", collection);
  const onFiles = async (files) => {
    const form = frame.current.querySelector("form");
    const values = valuesOf(form);
    const address = { collection, batch: batch ?? values.batch };
    if (!address.batch) {
      form.elements.batch.focus();
      throw new Error(`Type the batch's id first, and then choose the ${count(files.length, "file")} again.`);
    }
    const attributes = editedAttributes(values);
    if (!(await mayReplace(address, attributes))) return;
    const storing = startUpload(address, files, { keepsBoth: mayRead, attributes });
    setEditor(Math.random());
    const text = await storing;
    setStored((earlier) => [{ address, text }, ...earlier]);
  };
  const receipt = ({ address, text }) => html`<li>${mayRead ? html`<a href=${link(address)}>${text}</a>` : text}</li>`;
  if (policy === undefined) return html`<${Loading} />`;
  return html`
    <div class="stack narrow" ref=${frame}>
      <${Form} class="card" onValues=${() => frame.current.querySelector(".drop-zone button").focus()}>
        ${!batch && html`<${BatchField} collection=${collection} isFirst />`}
        <h2>Attributes to set</h2>
        <${AttributeEditor} key=${editor} of=${{}} offered=${Object.keys(policy?.attributes ?? {})} />
      <//>
      <${DropZone} onFiles=${onFiles}><p class="quiet">${aboutNames(collection)}</p><//>
      ${stored.length > 0 && html`<${Card} title="Stored from here"><ul>${stored.map(receipt)}</ul><//>`}
    </div>`;
}
