// A collection's batches, by id, date and attribute.

import { collectionPath, get, query } from "../api.js";
import { ask, button, empty, field, h, pagedList, table } from "../dom.js";
import { size, time, valueText } from "../format.js";
import { go, link } from "../routes.js";
import { totals } from "./collections.js";

/** The start of a day where the user is. */
function midnight(day, daysLater = 0) {
  const date = new Date(`${day}T00:00`);
  date.setDate(date.getDate() + daysLater);
  return day && date.toJSON();
}

function row(batch) {
  const attributes = Object.entries(batch.attributes).slice(0, 4);
  const cells = [
    [h("a", { href: link(batch) }, batch.batch), batch.hold && h("span", { class: "badge warning" }, "On hold")],
    time(batch.created_at),
    batch.file_count.toLocaleString(),
    size(batch.size),
    attributes.map(([name, value]) => h("span", { class: "chip" }, `${name}: ${valueText(value)}`)),
  ];
  return h(
    "tr",
    {},
    cells.map((cell) => h("td", {}, cell)),
  );
}

async function create(collection) {
  const id = h("input", { required: true, placeholder: "CL-2026-0042" });
  if (await ask({ title: "New batch", body: field("Batch id", id), confirm: "Continue" })) {
    go(link({ collection, batch: id.value.trim() }));
  }
}

export async function searchView({ collection, parameters, can, signal }) {
  const [id, from, to, where] = ["id", "from", "to", "where"].map((name) => parameters.get(name) ?? "");
  const onsubmit = (event) => {
    event.preventDefault();
    const entries = [...new FormData(event.target)].map(([name, value]) => [name, value.trim()]);
    go(link({ collection }, Object.fromEntries(entries)));
  };
  const form = h(
    "form",
    { class: "search", role: "search", onsubmit },
    field("Id starts with", h("input", { name: "id", value: id, type: "search" })),
    field(
      "Attributes",
      h("input", { name: "where", value: where, type: "search", placeholder: "policy=P-1881; amount>=100" }),
    ),
    field("Created from", h("input", { name: "from", value: from, type: "date" })),
    field("Created to", h("input", { name: "to", value: to, type: "date" })),
    h("button", {}, "Search"),
  );
  const conditions = where.split(";").map((condition) => condition.trim().replace(/\s*([!<>^]?=|[<>])\s*/, "$1"));
  const filter = {
    prefix: id,
    where: conditions,
    since: midnight(from),
    until: midnight(to, 1),
    order: id ? "id" : "newest",
  };
  const [path, rows] = [collectionPath(collection), h("tbody")];
  const title = h("div", {}, h("h1", {}, collection), h("p", { class: "quiet" }, totals(await get(path, signal))));
  const isFiltered = id || from || to || where;
  return [
    h(
      "div",
      { class: "heading" },
      title,
      can("write") && button("New batch", () => create(collection), { class: "solid" }),
    ),
    form,
    pagedList({
      load: (cursor) => get(`${path}/batches${query({ ...filter, cursor })}`, signal),
      render: row,
      rows,
      frame: table(["Batch", "Created", "Files", "Size", "Attributes"], rows),
      nothing: isFiltered
        ? empty("No batch matches", "Try a shorter id or a wider range.")
        : empty("No batches yet", "The first upload makes one."),
      signal,
    }),
  ];
}
