// A collection's policy, and deleting the collection.

import { collectionPath, get, send } from "../../core/api.js";
import { Conflict } from "../../core/changes.js";
import { DAY, count, period, size } from "../../core/format.js";
import { go, link } from "../../core/routes.js";
import { html, useState } from "../../core/ui.js";
import { Button, Card, Check, Field, Form, Loading } from "../../parts/controls.js";
import { act, actOnFacts } from "../../parts/dialog.js";
import { complain, notify } from "../../parts/notices.js";

const TYPES = ["text", "number", "date", "time", "boolean"];

/** Each number has its field, how many of the API's units one of the field's is, and what a value means. */
const NUMBERS = {
  retain_seconds: {
    label: "Retain new batches for (days)",
    hint: "Nobody can erase a batch before then.",
    unit: DAY,
    meaning: (value) =>
      value
        ? `Nobody will be able to erase a new batch for ${period(value)}, even if this is changed back.`
        : "New batches will have no retention.",
  },
  ttl_seconds: {
    label: "New batches expire after (days)",
    hint: "Empty keeps them for ever.",
    unit: DAY,
    meaning: (value) =>
      value ? `New batches will go to the trash after ${period(value)}.` : "New batches will not expire.",
  },
  trash_seconds: {
    label: "The trash keeps batches for (days)",
    hint: "With 0 there is no trash.",
    unit: DAY,
    required: true,
    meaning: (value) =>
      value ? `The trash will keep batches for ${period(value)}.` : "A deleted batch will be erased at once.",
  },
  keep_versions: {
    label: "Versions to keep",
    hint: "Empty keeps all.",
    unit: 1,
    meaning: (value) =>
      value
        ? `In every batch, the versions before its last ${count(value, "change")} of files will be erased.`
        : "All versions will be kept.",
  },
  quota_bytes: {
    label: "Quota (GB)",
    hint: "Empty sets no limit.",
    unit: 1e9,
    meaning: (value) => (value === null ? "There will be no quota." : `Uploads will be refused beyond ${size(value)}.`),
  },
};

const SWITCHES = {
  audit_reads: {
    label: "Record every read and search in the audit trail",
    meaning: (isOn) => `Reads will ${isOn ? "" : "no longer "}be recorded.`,
  },
  index_content: {
    label: "Index files by their hash",
    meaning: (isOn) => `Files will ${isOn ? "" : "no longer "}be indexed by their hash.`,
  },
};

const MEANINGS = {
  ...NUMBERS,
  ...SWITCHES,
  charset: { meaning: (value) => `Names in uploads will be read as ${value ?? "UTF-8"}.` },
  attributes: { meaning: (value) => `${count(Object.keys(value).length, "attribute")} will be checked in new writes.` },
};

/** Returns only the fields that differ, so that a colleague's change of another one stays. */
function changesOf(values, policy) {
  // Only the trash and the quota can be 0. Elsewhere it stands for none, as an empty field does.
  const isNone = (name) =>
    values[name] === "" || (!Number(values[name]) && !["trash_seconds", "quota_bytes"].includes(name));
  const number = ([name, { unit }]) => [name, isNone(name) ? null : Math.round(values[name] * unit)];
  const declared = values
    .all("declared")
    .map((name, position) => [
      name.trim(),
      { type: values.all("type")[position], required: values.all("need")[position] === "required" },
    ]);
  const after = [
    ...Object.entries(NUMBERS).map(number),
    ...Object.keys(SWITCHES).map((name) => [name, name in values]),
    ["charset", values.charset || null],
    ["attributes", Object.fromEntries(declared.filter(([name]) => name))],
  ];
  const flat = (name, value) =>
    name === "attributes"
      ? Object.entries(value)
          .map(([key, { type, required }]) => [key, type, Boolean(required)])
          .sort()
      : value;
  return after.filter(
    ([name, value]) => JSON.stringify(flat(name, value)) !== JSON.stringify(flat(name, policy[name])),
  );
}

async function save(values, policy) {
  const changes = changesOf(values, policy);
  if (!changes.length) return notify("Nothing has changed.");
  const body = html`<ul>${changes.map(([name, value]) => html`<li>${MEANINGS[name].meaning(value)}</li>`)}</ul>`;
  const submit = async () => {
    const now = await get(collectionPath(policy.collection));
    if (changes.some(([name]) => JSON.stringify(now[name]) !== JSON.stringify(policy[name]))) {
      throw new Conflict(
        "Someone has changed this meanwhile. Cancel, and the form shows the policy as it is now.",
        now,
      );
    }
    return send("PATCH", collectionPath(policy.collection), { json: Object.fromEntries(changes) });
  };
  await act({ title: "Change the policy?", body, confirm: "Change it", submit, done: "The policy is changed." });
}

function Declarations({ declared }) {
  const [rows, setRows] = useState([...Object.entries(declared), ["", {}]]);
  const row = ([name, { type, required }]) => html`
    <div class="declaration">
      <${Field} label="Attribute" name="declared" value=${name} />
      <${Field} label="Type" name="type" options=${TYPES} value=${type} />
      <${Field} label="Need" name="need" options=${["optional", "required"]}
        value=${required ? "required" : "optional"} />
    </div>`;
  return html`
    <${Card} title="Declared attributes">
      <p class="quiet">A write with a bad or missing value is refused. Empty a name to drop its declaration.</p>
      ${rows.map(row)}
      <div><button type="button" onClick=${() => setRows([...rows, ["", {}]])}>Add another</button></div>
    <//>`;
}

async function deleteCollection({ collection }) {
  const survey = async () => {
    const { trash_count, trash_bytes } = await get(collectionPath(collection));
    return { trash_count, trash_bytes };
  };
  const describe = ({ trash_count, trash_bytes }) => html`
    ${
      trash_count > 0 &&
      html`<p>This erases the ${count(trash_count, "batch")} (${size(trash_bytes)}) in its trash for good.</p>`
    }
    <p>Its policy and its counters are erased. Its audit trail stays.</p>`;
  const submit = ({ trash_count }) => send("DELETE", collectionPath(collection) + (trash_count ? "?purge=true" : ""));
  if (await actOnFacts({ title: `Delete ${collection}?`, survey, describe, confirm: "Delete collection", submit }))
    go(link());
}

export function Policy({ policy }) {
  if (!policy) return html`<${Loading} />`;
  const number = (name) => {
    const { label, hint, unit, required } = NUMBERS[name];
    const value = policy[name] === null ? "" : policy[name] / unit;
    return html`
      <${Field} label=${label} hint=${hint} name=${name} type="number" min="0" step=${unit > 1 ? "any" : 1}
        required=${required} value=${value} />`;
  };
  const check = (name) => html`<${Check} name=${name} label=${SWITCHES[name].label} isOn=${policy[name]} />`;
  const fields = JSON.stringify(Object.keys(MEANINGS).map((name) => policy[name]));
  return html`
    <${Form} key=${fields} class="stack narrow" onValues=${(values) => save(values, policy).catch(complain)}>
      <${Card} title="Retention">
        <div class="pairs">${["retain_seconds", "ttl_seconds", "trash_seconds", "keep_versions"].map(number)}</div>
      <//>
      <${Card} title="Storage and audit">
        <p class="quiet">It stores ${size(policy.stored_bytes)}, and ${size(policy.trash_bytes)} in the trash.</p>
        <div class="pairs">
          ${number("quota_bytes")}
          <${Field} label="Encoding of names in uploads" name="charset" value=${policy.charset}
            hint="Empty is UTF-8. Old systems may need gbk or cp850." />
        </div>
        ${Object.keys(SWITCHES).map(check)}
      <//>
      <${Declarations} declared=${policy.attributes} />
      <div class="heading">
        <button class="solid">Save the policy</button>
        <${Button} class="danger" disabled=${policy.batch_count > 0} title="It must have no batches"
          onClick=${() => deleteCollection(policy)}>Delete the collection<//>
      </div>
    <//>`;
}
