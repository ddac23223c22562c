// One row of a collection's counters.

import { collectionPath, pages, parseExactly, send } from "../core/api.js";
import { newKey } from "../core/changes.js";
import { valueText } from "../core/format.js";
import { useLoad } from "../core/loading.js";
import { go, link } from "../core/routes.js";
import { can } from "../core/session.js";
import { html } from "../core/ui.js";
import { Button, Card, Empty, Facts, Field, Form, Loaded } from "../parts/controls.js";
import { act } from "../parts/dialog.js";

async function loadRow(path, signal) {
  const pairs = [];
  for await (const page of pages(path, { limit: null }, signal)) {
    pairs.push(...Object.entries(page.values).map(([name, value]) => [name, valueText(value)]));
  }
  return pairs;
}

function Row({ collection, row }) {
  const path = `${collectionPath(collection)}/counters/${encodeURIComponent(row)}`;
  const add = () => {
    const key = newKey();
    const body = html`
      <${Field} label="Counter" name="name" required />
      <${Field} label="Amount" name="amount" required pattern="-?(0|[1-9][0-9]*)"
        hint="A whole number. A negative one subtracts." />`;
    const submit = ({ name, amount }) =>
      send("POST", path, { json: { add: { [name]: parseExactly(amount) } }, headers: { "Idempotency-Key": key } });
    return act({ title: `Add to a counter of ${row}`, body, confirm: "Add", submit });
  };
  const clear = () => {
    const body = "All of its counters are erased. This cannot be undone.";
    return act({
      title: `Clear ${row}?`,
      body,
      confirm: "Clear",
      isDangerous: true,
      submit: () => send("DELETE", path),
    });
  };
  const actions = html`
    <${Button} when=${can("write", collection)} onClick=${add}>Add…<//>
    <${Button} when=${can("delete", collection)} class="danger" onClick=${clear}>Clear…<//>`;
  const values = (pairs) =>
    pairs.length ? html`<${Facts} pairs=${pairs} />` : html`<p class="quiet">It has no counters.</p>`;
  return html`
    <${Card} title=${row} actions=${actions}>
      <${Loaded} from=${useLoad((signal) => loadRow(path, signal))}>${values}<//>
    <//>`;
}

export function Counters({ collection, parameters }) {
  const row = parameters.get("row");
  return html`
    <div class="stack narrow">
      <${Form} class="filters" onValues=${(values) => go(link({ collection }, { tab: "counters", ...values }))}>
        <${Field} label="Row" name="row" value=${row} required isFirst />
        <button>Show</button>
      <//>
      ${
        row
          ? html`<${Row} collection=${collection} row=${row} />`
          : html`<${Empty} title="Name a row">Your systems choose the names of rows, such as a batch's id.<//>`
      }
    </div>`;
}
