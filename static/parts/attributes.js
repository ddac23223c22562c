// Attributes, and their editor. Only what was edited is sent.

import { Exact, parseExactly } from "../core/api.js";
import { valueText } from "../core/format.js";
import { html, useLayoutEffect, useRef, useState } from "../core/ui.js";
import { Facts } from "./controls.js";

const NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?$/;
const kindOf = (value) =>
  typeof value === "string" ? "Text" : typeof value === "number" || value instanceof Exact ? "Number" : "JSON";

export function Attributes({ of }) {
  const pairs = Object.entries(of).map(([name, value]) => [name, valueText(value)]);
  return pairs.length ? html`<${Facts} pairs=${pairs} />` : html`<p class="quiet">None</p>`;
}

/** Enter sends the form, as in any other field. Shift and Enter make a line break. */
function onValueKey(event) {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  event.target.form.requestSubmit();
}

function Row({ name, value, isNew, onRemove }) {
  const first = useRef(null);
  useLayoutEffect(() => void (isNew && first.current.focus()), []);
  const kinds = ["Text", "Number", "JSON"].map(
    (kind) => html`<option selected=${kind === kindOf(value)}>${kind}</option>`,
  );
  return html`
    <div class="attribute" role="group" aria-label=${name || "New attribute"}>
      <input ref=${first} name="attribute" aria-label="Name" placeholder="Name" defaultValue=${name}
        autocomplete="off" />
      <textarea name="value" aria-label="Value" placeholder="Value" rows="1" defaultValue=${valueText(value)}
        onKeyDown=${onValueKey} />
      <select name="kind" aria-label="Kind">${kinds}</select>
      <button type="button" aria-label="Remove attribute" onClick=${onRemove}>×</button>
    </div>`;
}

/** It stands in a form. `offered` are names to show without a value. */
export function AttributeEditor({ of, offered = [] }) {
  const [rows, setRows] = useState(() => {
    const blank = [...offered.filter((name) => !Object.hasOwn(of, name)), ""].map((name) => [name, ""]);
    return [...Object.entries(of), ...blank].map(([name, value], key) => ({ key, name, value }));
  });
  const adder = useRef(null);
  const remove = (row) => {
    adder.current.focus();
    setRows(rows.filter((other) => other !== row));
  };
  const add = () => setRows([...rows, { key: Math.random(), name: "", value: "", isNew: true }]);
  return html`
    <div class="attributes">
      ${rows.map((row) => html`<${Row} ...${row} onRemove=${() => remove(row)} />`)}
      <button type="button" ref=${adder} onClick=${add}>Add another</button>
    </div>`;
}

function parseValue(name, text, kind) {
  if (kind === "Text") return text;
  const typed = kind === "Number" ? text.normalize("NFKC").trim() : text;
  if (kind === "Number" && !NUMBER.test(typed)) {
    throw new Error(`The value of ${name} is not a number such as 1250.50. Correct it, or make it Text.`);
  }
  try {
    return parseExactly(typed);
  } catch (error) {
    throw new Error(`The value of ${name} is not JSON.`, { cause: error });
  }
}

/** A text area has one kind of line break, so a stored one of another kind is no edit. */
const asEdited = (value) => valueText(value).replace(/\r\n?/g, "\n");

/** Returns what the editor changes of `before`, as a change document has it. What is typed loses its outer spaces. */
export function editedAttributes(values, before = {}) {
  const texts = values.all("value");
  const kinds = values.all("kind");
  const rows = new Set();
  const changes = new Map();
  for (const [position, typed] of values.all("attribute").entries()) {
    const name = Object.hasOwn(before, typed) ? typed : typed.trim();
    const text = asEdited(texts[position]);
    const kind = kinds[position];
    const isUntouched = Object.hasOwn(before, name) && text === asEdited(before[name]) && kind === kindOf(before[name]);
    if (!isUntouched && !text.trim()) continue;
    if (!name) throw new Error(`The value ${text} needs a name.`);
    if (rows.has(name)) throw new Error(`There are two attributes named ${name}.`);
    rows.add(name);
    if (!isUntouched) changes.set(name, parseValue(name, text.trim(), kind));
  }
  const removed = Object.keys(before).filter((name) => !rows.has(name));
  return Object.fromEntries([...removed.map((name) => [name, null]), ...changes]);
}
