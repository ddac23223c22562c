// The attributes of a batch, and their editor. Only what was edited is sent.

import { change } from "../api.js";
import { ask, button, h } from "../dom.js";
import { valueText } from "../format.js";
import { go } from "../routes.js";

export function definitions(pairs) {
  return h(
    "dl",
    {},
    pairs.map(([name, value]) => [h("dt", {}, name), h("dd", {}, valueText(value))]),
  );
}

function editorRow(name = "", value = "") {
  const kinds = ["Text", "JSON"].map((kind) =>
    h("option", { selected: (kind === "Text") === (typeof value === "string") }, kind),
  );
  const row = h(
    "div",
    { class: "attribute" },
    h("input", { value: name, "aria-label": "Name", placeholder: "Name" }),
    h("textarea", { value: valueText(value), rows: 1, "aria-label": "Value", placeholder: "Value" }),
    h("select", { "aria-label": "Kind" }, kinds),
    button("×", () => row.remove(), { "aria-label": "Remove attribute" }),
  );
  return row;
}

/** Each name with its value as JSON text, which keeps a long number's digits. */
function read(rows) {
  const values = new Map();
  for (const row of rows.children) {
    const [name, text, kind] = [...row.children].map((input) => input.value);
    if (!name.trim() && !text) continue;
    if (values.has(name.trim())) throw new Error(`There are two attributes named ${name}.`);
    try {
      if (kind === "JSON") JSON.parse(text);
    } catch {
      throw new Error(`The value of ${name} is not JSON.`);
    }
    values.set(name.trim(), kind === "JSON" ? text : JSON.stringify(text));
  }
  return values;
}

async function edit(batch) {
  const rows = h(
    "div",
    {},
    Object.entries(batch.attributes).map((pair) => editorRow(...pair)),
    editorRow(),
  );
  const before = read(rows);
  const submit = () => {
    const after = read(rows);
    const edited = [...new Set([...before.keys(), ...after.keys()])].filter(
      (name) => before.get(name) !== after.get(name),
    );
    const members = edited.map((name) => `${JSON.stringify(name)}:${after.get(name) ?? null}`);
    return change(batch, `{"attributes":{${members.join()}}}`, batch.version);
  };
  const body = [rows, button("Add another", () => rows.appendChild(editorRow()).firstChild.focus())];
  if (await ask({ title: "Edit attributes", body, confirm: "Save", submit })) go();
}

export function attributesPanel(batch, canEdit) {
  const pairs = Object.entries(batch.attributes);
  const top = h("div", { class: "heading" }, h("h2", {}, "Attributes"), canEdit && button("Edit", () => edit(batch)));
  return h("section", { class: "card" }, top, pairs.length ? definitions(pairs) : h("p", { class: "quiet" }, "None"));
}
