// Taking attributes, annotations and names out of all that an id has.

import { batchPath, get, getAll, send } from "../../core/api.js";
import { and } from "../../core/format.js";
import { html, useState } from "../../core/ui.js";
import { Check, Field, valuesOf } from "../../parts/controls.js";
import { act, tell } from "../../parts/dialog.js";
import { notify } from "../../parts/notices.js";
import { ELSEWHERE, Losses } from "./erasing.js";

const lines = (text = "") => text.match(/\S(.*\S)?/g) ?? [];

function redactionOf(values) {
  const chosen = (name) => [...new Set([...values.all(name), ...lines(values[`${name}s`])])];
  return {
    attributes: chosen("attribute"),
    annotations: chosen("annotation"),
    names: values.all_names ? ["*"] : lines(values.names),
    reason: values.reason || undefined,
  };
}

function lossesOf({ attributes, annotations, names }) {
  const which = names[0] === "*" ? "all files that are erased" : and(names);
  return [
    attributes.length > 0 &&
      `Every value of ${and(attributes)}, on the batch and its files, in every version and in the trash`,
    annotations.length > 0 && `The ${and(annotations)} annotations of every file, which no processor will write again`,
    names.length > 0 && `The names of ${which}, from the audit trail`,
  ].filter(Boolean);
}

/** Offers the names that are known, and takes others. */
function Choice({ label, name, known }) {
  const boxes = known.map((item) => html`<${Check} name=${name} value=${item} label=${item} />`);
  return html`
    ${known.length > 0 && html`<fieldset><legend>${label}</legend>${boxes}</fieldset>`}
    <${Field} label=${known.length ? `Other ${label.toLowerCase()}` : label} name="${name}s" as="textarea" rows="1"
      placeholder="One on each line, in the same letter case" />`;
}

function RedactionFields({ attributes, kinds }) {
  const [losses, setLosses] = useState([]);
  const summary = html`<strong>This erases for good:</strong><${Losses} items=${losses} /><p>${ELSEWHERE}</p>`;
  return html`
    <div class="stack" onInput=${({ target }) => setLosses(lossesOf(redactionOf(valuesOf(target.form))))}>
      <${Choice} label="Attributes" name="attribute" known=${attributes} />
      <${Choice} label="Annotations" name="annotation" known=${kinds} />
      <${Choice} label="Names of erased files" name="name" known=${[]} />
      <${Check} name="all_names" label="The names of all erased files" />
      <${Field} label="Reason" name="reason" hint="The audit trail keeps it for ever, so leave the secret out." />
      <div class="banner stack" role="status">${losses.length ? summary : "Choose what to erase."}</div>
    </div>`;
}

const keysOf = (items, field) => [...new Set(items.flatMap((item) => Object.keys(item[field])))].sort();

/** A batch can have more annotations than one answer takes. */
const annotatedFiles = (batch) =>
  get(`${batchPath(batch)}?annotations=*&columns=`).then(
    ({ files }) => files,
    () => [],
  );

/** `current` is the live batch, if there is one and the user may read it. */
export async function redact(address, current) {
  const owners = current ? [current, ...current.files, ...(await getAll(`${batchPath(address)}/versions`))] : [];
  const kinds = current ? keysOf(await annotatedFiles(address), "annotations") : [];
  const submit = async (values) => {
    const json = redactionOf(values);
    if (!lossesOf(json).length) throw new Error("Choose what to erase.");
    const { unknown_attributes: unknown, blanked } = await send("POST", `${batchPath(address)}/redact`, { json });
    const unseen = current ? json.annotations.filter((kind) => !kinds.includes(kind)) : [];
    return [
      unknown.length > 0 && `Nothing has had the attribute ${and(unknown)}.`,
      unseen.length > 0 && `No current file had the annotation ${and(unseen)}.`,
      json.names.length > 0 && !blanked && "No entry of the audit trail had such a name.",
    ].filter(Boolean);
  };
  const body = html`<${RedactionFields} attributes=${keysOf(owners, "attributes")} kinds=${kinds} />`;
  const misses = await act({ title: `Redact ${address.batch}`, body, confirm: "Redact", isDangerous: true, submit });
  if (misses?.length === 0) notify("Redacted.");
  else if (misses)
    await tell("Not everything was found", html`<${Losses} items=${misses} /><p>Letter case counts.</p>`);
}
