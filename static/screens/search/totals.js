// Counts and sums over the batches of a search.

import { addCounts, naturally, number, size, sum, totals, valueText } from "../../core/format.js";
import { useLoad } from "../../core/loading.js";
import { html } from "../../core/ui.js";
import { Field, Loaded, Toolbar } from "../../parts/controls.js";
import { LongTable } from "../../parts/lists.js";
import { NoMatch, PassedOver, SearchForm, withSearch } from "./form.js";

const FIGURES = ["batch_count", "file_count", "size"];

/** Adds two decimals that are written without an exponent. Floating point would lose cents. */
function addExactly(...texts) {
  const places = Math.max(...texts.map((text) => text.split(".")[1]?.length ?? 0));
  const scaled = (text) => {
    const [whole, fraction = ""] = text.split(".");
    return BigInt(whole + fraction.padEnd(places, "0"));
  };
  const total = scaled(texts[0]) + scaled(texts[1]);
  const digits = String(total < 0 ? -total : total).padStart(places + 1, "0");
  return (total < 0 ? "-" : "") + (places ? `${digits.slice(0, -places)}.${digits.slice(-places)}` : digits);
}

const plain = (value) =>
  typeof value === "number"
    ? value.toLocaleString("en", { useGrouping: false, maximumFractionDigits: 100 })
    : valueText(value);

/** Intl keeps every digit of a number that it is given as text. */
function grouped(text) {
  const places = Math.min(100, text.split(".")[1]?.length ?? 0);
  return new Intl.NumberFormat(undefined, { minimumFractionDigits: places, maximumFractionDigits: places }).format(
    text,
  );
}

function overall(groups, measure) {
  const all = totals(Object.fromEntries(FIGURES.map((figure) => [figure, sum(groups, figure)])));
  const total = groups.reduce((so, group) => addExactly(so, group.sum), "0");
  return `In all: ${all}${measure ? ` · ${measure} ${grouped(total)}` : ""}`;
}

async function load(search, signal) {
  const { group_by, measure } = search.values;
  const groups = new Map();
  let incomparable = {};
  for await (const page of search.pages("aggregate", { of: "batches", group_by, measure, limit: 1000 }, signal)) {
    incomparable = addCounts(incomparable, page.incomparable);
    for (const item of page.items.filter((item) => item.batch_count)) {
      const id = JSON.stringify(item.group ?? null);
      const group = groups.get(id) ?? { id, group: item.group, batch_count: 0, file_count: 0, size: 0, sum: "0" };
      for (const figure of FIGURES) group[figure] += item[figure];
      groups.set(id, { ...group, sum: addExactly(group.sum, plain(item.sum ?? 0)) });
    }
  }
  return {
    items: [...groups.values()].sort((left, right) => naturally(left.id, right.id)),
    incomparable,
    isDone: true,
  };
}

export const Totals = withSearch(({ search }) => {
  const { group_by, measure } = search.values;
  const groupings = [
    ["", "Nothing"],
    ["month", "Month created"],
    ["day", "Day created"],
  ];
  groupings.push(...search.attributes.map(({ name }) => [`attribute:${name}`, name]));
  const numeric = search.attributes.filter(({ kinds }) => kinds.includes("number")).map(({ name }) => name);
  const label = ({ group }, position) =>
    html`
      <span tabindex="0" data-position=${position}>
        ${!group_by ? "All" : (group ?? null) === null ? "Without a value" : valueText(group)}
      </span>`;
  const columns = [
    { label: "Group", kind: "main", cell: label },
    measure && { label: `Sum of ${measure}`, kind: "figure wide", cell: (group) => grouped(group.sum) },
    { label: "Batches", kind: "figure", cell: (group) => number(group.batch_count) },
    { label: "Files", kind: "figure", cell: (group) => number(group.file_count) },
    { label: "Size", kind: "figure", cell: (group) => size(group.size) },
  ];
  const table = (list) => html`
    <${PassedOver} incomparable=${list.incomparable} />
    ${list.items.length > 1 && html`<${Toolbar} text=${overall(list.items, measure)} />`}
    <${LongTable} label="Totals" columns=${columns} list=${list} keyOf=${(group) => group.id}>
      <${NoMatch} search=${search} />
    <//>`;
  return html`
    <${SearchForm} search=${search} label="Of the batches">
      <${Field} label="Group by" name="group_by" options=${groupings} value=${group_by} isFirst />
      <${Field} label="Add up" name="measure" options=${[["", "Nothing"], ...numeric]} value=${measure} />
    <//>
    <${Loaded} from=${useLoad((signal) => load(search, signal))}>${table}<//>`;
});
