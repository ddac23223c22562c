// The search box and its filters, which batches, files and totals share.

import { collectionPath, getAll, pages } from "../../core/api.js";
import { TIME_ZONE, count, midnight } from "../../core/format.js";
import { useLoad } from "../../core/loading.js";
import { go, link } from "../../core/routes.js";
import { html, useMemo, useState } from "../../core/ui.js";
import { Button, Empty, Field, Form, Loaded, valuesOf } from "../../parts/controls.js";
import { ask } from "../../parts/dialog.js";
import { isSearchable, parametersOf, spell, termsOf, unknownName } from "./terms.js";

export const FILTERS = ["q", "from", "to", "hold", "held_by"];

const COMPARISONS = {
  "=": "is",
  "!=": "is not",
  "^=": "starts with",
  "~=": "contains",
  ">=": "is at least",
  "<=": "is at most",
  ">": "is more or later than",
  "<": "is less or earlier than",
};

/** A search as its URL has it. */
class Search {
  constructor({ collection, parameters }, attributes) {
    this.collection = collection;
    this.attributes = attributes;
    this.values = { q: "", ...Object.fromEntries(parameters) };
    this.terms = termsOf(
      this.values.q,
      attributes.map(({ name }) => name),
    );
  }

  get isNarrowed() {
    return FILTERS.some((name) => this.values[name]);
  }

  /** Returns the parameters that the API takes. */
  filter() {
    const { from, to, hold, held_by } = this.values;
    return {
      ...parametersOf(this.terms, this.attributes),
      since: midnight(from),
      until: midnight(to, 1),
      hold,
      held_by,
      tz: TIME_ZONE,
    };
  }

  async *pages(route, parameters, signal) {
    yield* pages(`${collectionPath(this.collection)}/${route}`, { ...this.filter(), ...parameters }, signal);
  }

  link(changes) {
    return link(this, { ...this.values, ...changes });
  }
}

function Prepared({ at, attributes, screen }) {
  return html`<${screen} ...${at} search=${useMemo(() => new Search(at, attributes), [attributes])} />`;
}

/** Gives a screen its `search`, which takes the names of the collection's attributes to read. */
export const withSearch = (screen) => (at) => {
  const attributes = useLoad((signal) => getAll(`${collectionPath(at.collection)}/attributes`, {}, signal));
  return html`
    <${Loaded} from=${attributes}>${(all) => html`<${Prepared} at=${at} attributes=${all} screen=${screen} />`}<//>`;
};

async function addFilter(search, form) {
  const names = search.attributes.map(({ name }) => name);
  const body = html`
    <${Field} label="Attribute" name="name" options=${names.filter(isSearchable)} />
    <${Field} label="Comparison" name="sign" options=${Object.entries(COMPARISONS)} />
    <${Field} label="Value" name="value"
      hint="Such as P-1881, 5000.50 or 2026-03-01. Without one, any value will do." />`;
  const term = await ask({ title: "Add a filter", body, confirm: "Add", submit: (values) => values });
  const typed = valuesOf(form);
  if (term) go(search.link({ ...typed, q: [...termsOf(typed.q, names), term].map(spell).join("; ") }));
}

function Chips({ search }) {
  const chip = (text, changes) =>
    html`<a class="chip" href=${search.link(changes)} aria-label="Remove the filter ${text}">${text} ×</a>`;
  const without = (term) => ({
    q: search.terms
      .filter((other) => other !== term)
      .map(spell)
      .join("; "),
  });
  const words = ({ name, sign, value }) => (value ? `${name} ${COMPARISONS[sign]} ${value}` : `has ${name}`);
  const chips = search.terms.filter((term) => term.name).map((term) => chip(words(term), without(term)));
  if (search.values.held_by) chips.push(chip(`held by ${search.values.held_by}`, { held_by: null }));
  return chips.length > 0 && html`<div class="actions chips">${chips}</div>`;
}

/** Its children are the screen's own fields, which come first. */
export function SearchForm({ search, label = "Search", children }) {
  const { q, from, to, hold } = search.values;
  const [isOpen, setOpen] = useState(Boolean(from || to || hold));
  const holds = [
    ["", "Either"],
    ["true", "On hold"],
    ["false", "Not on hold"],
  ];
  return html`
    <${Form} class="filters" role="search" onValues=${(values) => go(search.link(values))}>
      ${children}
      <div class="wide">
        <${Field} label=${label} name="q" type="search" value=${q} maxlength="1000"
          isFirst=${!children && !search.values.order}
          placeholder="A batch's id, any value, or policy: P-1881" />
      </div>
      <div class="further ${isOpen ? "open" : ""}">
        <${Field} label="Created from" name="from" type="date" value=${from} />
        <${Field} label="Created to" name="to" type="date" value=${to} />
        <${Field} label="Hold" name="hold" options=${holds} value=${hold} />
      </div>
      <div class="actions">
        <button class="solid">Search</button>
        <button type="button" class="on-phone" aria-expanded=${isOpen} onClick=${() => setOpen(!isOpen)}>
          Dates and holds
        </button>
        <${Button} when=${search.attributes.length > 0} onClick=${({ target }) => addFilter(search, target.form)}>
          Add a filter
        <//>
      </div>
    <//>
    <${Chips} search=${search} />`;
}

export function NoMatch({ search }) {
  const name = unknownName(search.terms);
  const advice = name
    ? `No batch has an attribute named ${name}. “Add a filter” lists those that there are.`
    : "A value alone finds the ids and values that start with it. To look inside one, add a filter with “contains”.";
  return html`<${Empty} title="No batch matches">${advice}<//>`;
}

export function PassedOver({ incomparable }) {
  const sentence = ([name, amount]) =>
    `${count(amount, "result")}${amount >= 1000 ? " or more" : ""} could not be compared, ` +
    `since ${name} is of another kind there.`;
  return Object.entries(incomparable).map((pair) => html`<p class="banner">${sentence(pair)}</p>`);
}
