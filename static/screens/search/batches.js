// A collection's batches, as a search finds them.

import { collectionPath, query } from "../../core/api.js";
import { count, fold, number, size, sum, time, valueText } from "../../core/format.js";
import { useLoad, usePages } from "../../core/loading.js";
import { go, link, useReturn } from "../../core/routes.js";
import { can } from "../../core/session.js";
import { html, useLayoutEffect, useMemo } from "../../core/ui.js";
import { Badge, Button, Check, Empty, Toolbar } from "../../parts/controls.js";
import { ask } from "../../parts/dialog.js";
import { LongTable } from "../../parts/lists.js";
import { holdBatches } from "../records/holds.js";
import { NoMatch, PassedOver, SearchForm, withSearch } from "./form.js";

const USUAL_COLUMNS = 3;

/** The attributes that were searched, sorted by or matched come first, then the chosen ones or else the commonest. */
function attributeColumns({ terms, values }, parameters, sample) {
  const free = fold(terms.find((term) => !term.name)?.value ?? "");
  const pairs = sample.flatMap((batch) => Object.entries(batch.attributes));
  const matched = pairs.filter(([, value]) => free && fold(valueText(value)).startsWith(free)).map(([name]) => name);
  const sorted = values.order?.match(/^attribute:-?(.*)/)?.[1];
  const needed = new Set(
    [...terms.map((term) => term.name), ...[...new Set(matched)].slice(0, USUAL_COLUMNS)].filter(Boolean),
  );
  const byUse = [...Map.groupBy(pairs, ([name]) => name)].sort((left, right) => right[1].length - left[1].length);
  const usual = [...new Set([...needed, ...byUse.map(([name]) => name)])].slice(0, USUAL_COLUMNS);
  return [...new Set([...needed, ...(parameters.get("columns")?.split("\n") ?? usual), sorted])].filter(Boolean);
}

async function chooseColumns(search, shown) {
  const body = search.attributes.map(
    ({ name }) => html`<${Check} name="column" value=${name} label=${name} isOn=${shown.includes(name)} />`,
  );
  const columns = await ask({ title: "Columns", body, confirm: "Show", submit: (values) => values.all("column") });
  if (columns) go(search.link({ columns: `${columns.join("\n")}\n`, chosen: true }));
}

function columnsOf(search, order, names) {
  const sortable = (label, ascending, descending) => {
    const sort = { [ascending]: "ascending", [descending]: "descending" }[order];
    const href = search.link({
      order: (order === ascending ? descending : ascending) ?? order,
      columns: `${names.join("\n")}\n`,
    });
    return { label, sort, heading: html`<a href=${href}>${label}</a>` };
  };
  const name = (batch, position) => html`
    <a href=${link(batch)} data-position=${position} title=${batch.batch}>${batch.batch}</a>
    ${batch.hold && html`<${Badge} kind="warning">On hold<//>`}`;
  const attribute = (name) => ({
    // In an order, a dash before a name means to descend.
    ...(name.startsWith("-") ? { label: name } : sortable(name, `attribute:${name}`, `attribute:-${name}`)),
    kind: search.attributes.find((known) => known.name === name)?.kinds.join("-"),
    cell: ({ attributes }) =>
      Object.hasOwn(attributes, name) &&
      html`<span title=${valueText(attributes[name])}>${valueText(attributes[name])}</span>`,
  });
  return [
    { ...sortable("Batch", "id"), kind: "main", cell: name },
    ...names.map(attribute),
    {
      ...sortable("Created", "newest"),
      sort: order === "newest" ? "descending" : undefined,
      kind: "when",
      cell: (batch) => time(batch.created_at),
    },
    names.length <= USUAL_COLUMNS + 2 && { label: "Files", kind: "figure", cell: (batch) => number(batch.file_count) },
    names.length <= USUAL_COLUMNS + 1 && { label: "Size", kind: "figure", cell: (batch) => size(batch.size) },
  ];
}

async function countBatches(search, signal) {
  let total = 0;
  for await (const page of search.pages("aggregate", { of: "batches" }, signal))
    total += sum(page.items, "batch_count");
  return total;
}

async function holdAll(search) {
  const batches = [];
  for await (const page of search.pages("batches", { limit: 1000, columns: "," }))
    batches.push(...page.items.map((item) => item.batch));
  await holdBatches(search.collection, batches);
}

export const BatchSearch = withSearch(({ search, collection, parameters, place, policy }) => {
  const order = search.values.order || "newest";
  const found = usePages(() => search.pages("batches", { order }), "batches", place);
  const { items } = found;
  // A list that is whole needs no second search to count it.
  const needsCount = search.isNarrowed && found.isStarted && !found.isDone;
  const counted = useLoad((signal) => (needsCount ? countBatches(search, signal) : null), needsCount);
  const total = found.isDone ? items.length : search.isNarrowed ? counted.value : policy?.batch_count;
  const names = useMemo(() => attributeColumns(search, parameters, items.slice(0, 100)), [items.length > 0]);
  useReturn(found.isStarted);
  // Sorting draws the screen anew, and the keyboard should stay on that heading.
  useLayoutEffect(() => {
    if (search.values.order && !place.focus) document.querySelector("th[aria-sort] a")?.focus({ preventScroll: true });
  }, [items.length > 0]);
  const start = search.terms.find((term) => !term.name)?.value;
  const summary = () => count(total, "batch") + (start ? ` with an id or a value that starts with “${start}”` : "");
  const chosen = parameters.has("chosen") && !names.join("").includes(",") && `${names},`;
  const sheet = () => query({ ...search.filter(), order, columns: chosen, format: "csv" });
  const actions = () => html`
    <${Button} when=${search.attributes.length > 0} onClick=${() => chooseColumns(search, names)}>Columns<//>
    <a class="button" href="${collectionPath(collection)}/batches${sheet()}" target="_blank">Export as CSV</a>
    <${Button} when=${can("retain", collection)} busy="Listing…" onClick=${() => holdAll(search)}>Hold all results<//>`;
  return html`
    <${SearchForm} search=${search} />
    <${PassedOver} incomparable=${found.incomparable} />
    ${items.length > 0 && html`<${Toolbar} text=${total ? summary() : "Counting…"}>${actions()}<//>`}
    <${LongTable} label="Batches" columns=${columnsOf(search, order, names)} list=${found}
      keyOf=${(batch) => batch.batch}>
      ${
        search.isNarrowed
          ? html`<${NoMatch} search=${search} />`
          : html`<${Empty} title="No batches yet">The first upload makes one.<//>`
      }
    <//>`;
});
