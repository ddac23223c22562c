// The audit trail of a batch, a collection or the whole store. It needs the right to audit, and no other.

import { collectionPath, get, getAll, pages, query } from "../../core/api.js";
import { actorName, exactTime, midnight } from "../../core/format.js";
import { useLoad, usePages } from "../../core/loading.js";
import { go, link, useReturn } from "../../core/routes.js";
import { can, canEverywhere } from "../../core/session.js";
import { html } from "../../core/ui.js";
import { Button, Copyable, Empty, Field, Form, Loaded, Toolbar } from "../../parts/controls.js";
import { tell } from "../../parts/dialog.js";
import { ListEnd } from "../../parts/lists.js";
import { ACTIONS } from "./sentences.js";

const PAGE_EVENTS = 100;
const VIA = { token: "with a token", jwt: "with a JWT", session: "on this page", link: "through a signed link" };

/** The store's own log has no collection. */
const logPath = (collection) => `${collection ? collectionPath(collection) : "/v1"}/events`;

/** Yields the events of several logs as pages, newest first. */
async function* merged(collections, filter) {
  const open = (collection) => pages(logPath(collection), { ...filter, limit: PAGE_EVENTS });
  let logs = collections.map((collection) => ({ collection, pages: open(collection), events: [], hasMore: true }));
  const fill = async (log) => {
    const { value: page } = await log.pages.next();
    log.events = page.items.map((event) => ({ ...event, collection: log.collection, instant: Date.parse(event.at) }));
    log.hasMore = Boolean(page.next_cursor);
  };
  const needsMore = (log) => !log.events.length && log.hasMore;
  do {
    await Promise.all(logs.filter(needsMore).map(fill));
    const items = [];
    while ((logs = logs.filter((log) => log.events.length || log.hasMore)).length && !logs.some(needsMore)) {
      items.push(
        logs.reduce((newest, log) => (log.events[0].instant > newest.events[0].instant ? log : newest)).events.shift(),
      );
    }
    yield { items, next_cursor: logs.length > 0 };
  } while (logs.length);
}

function Event({ event, showsCollection }) {
  const { collection, batch, actor, on_behalf_of, reason } = event;
  const place = html`<a href=${link({ collection, batch }, { tab: "audit" })}>${batch}</a>`;
  const who = (name, label) => html`<a href=${link({}, { tab: "audit", actor: name })}>${label}</a>`;
  const sentence = ACTIONS[event.action][1](event, collection ? place : batch);
  const facts = [
    exactTime(event.at),
    showsCollection && (collection ?? "the store"),
    `entry ${event.seq}`,
    VIA[event.via],
    event.address,
  ];
  return html`
    <li>
      <p>
        ${event.via === "link" && "Someone with a link from "}${who(actor, actorName(actor))}
        ${on_behalf_of && html`, for ${who(on_behalf_of, on_behalf_of)},`}
        ${" "}${sentence}.${reason && ` Reason: “${reason}”`}
      </p>
      <p class="quiet" title=${event.request_id && `Request ${event.request_id}`}>
        ${facts.filter(Boolean).join(" · ")}
      </p>
    </li>`;
}

async function showProof(collection) {
  const { seq, hash } = await get(`${logPath(collection)}/checkpoint`);
  await tell(
    "Proof of this trail",
    html`
    <p>
      Keep this checkpoint where no operator can change it. Later, it proves that no entry up to here was changed or
      dropped.
    </p>
    <${Copyable} label="Checkpoint" value="${seq}:${hash}" />
    <p>
      <a href="${logPath(collection)}/export" download="${collection ?? "store"}.jsonl">
        Download the whole log
      </a>, and check it with <code>batchvault audit verify</code>.
    </p>`,
  );
}

function Exports({ logs, filter }) {
  const csv = (collection) => logPath(collection) + query({ ...filter, format: "csv" });
  const row = (collection) => html`
    <li class="heading">
      <span>${collection ?? "The store's own log"}</span>
      <span class="actions"><${Buttons} collection=${collection} href=${csv(collection)} /></span>
    </li>`;
  if (logs.length === 1) return html`<${Buttons} collection=${logs[0]} href=${csv(logs[0])} />`;
  return html`
    <${Button} onClick=${() => tell("Export each log", html`<ul class="stack">${logs.map(row)}</ul>`)}>Export<//>`;
}

const Buttons = ({ collection, href }) => html`
  <a class="button" href=${href} download="${collection ?? "store"} events.csv">Export as CSV</a>
  <${Button} onClick=${() => showProof(collection)}>Proof<//>`;

function Events({ logs, collection, batch, parameters, place }) {
  const values = Object.fromEntries(parameters);
  const { actor, who, action, name, from, to } = values;
  const filter = { batch: batch ?? values.id, actor, who, action, name, since: midnight(from), until: midnight(to, 1) };
  const list = usePages(() => merged(logs, filter), "events", place);
  useReturn(list.isStarted);
  const here = (changes) => link({ collection, batch }, { ...values, tab: "audit", ...changes });
  const chip = html`
    <div class="actions chips">
      <a class="chip" href=${here({ actor: null })} aria-label="Remove the filter by ${actor}">by ${actor} ×</a>
    </div>`;
  const why = name
    ? "The name must be whole and in the same letter case."
    : "Reads are recorded only where the collection's policy says so.";
  const actions = [["", "Everything"], ...Object.entries(ACTIONS).map(([action, [label]]) => [action, label])];
  const event = (event) =>
    html`<${Event} key="${event.collection} ${event.seq}" event=${event} showsCollection=${!collection} />`;
  return html`
    <${Form} class="filters" role="search" onValues=${(typed) => go(here(typed))}>
      <${Field} label="Who" name="who" type="search" value=${who} placeholder="A person or a token" isFirst />
      ${
        !batch &&
        html`<${Field} label="Batch id" name="id" type="search" value=${values.id} placeholder="A deleted one too" />`
      }
      <${Field} label="File name" name="name" type="search" value=${name} />
      <${Field} label="What" name="action" options=${actions} value=${action} />
      <${Field} label="From" name="from" type="date" value=${from} />
      <${Field} label="To" name="to" type="date" value=${to} />
      <button class="solid">Filter</button>
    <//>
    ${actor && chip}
    <${Toolbar} text="Newest first"><${Exports} logs=${logs} filter=${filter} /><//>
    ${list.items.length > 0 && html`<ol class="events">${list.items.map(event)}</ol>`}
    <${ListEnd} list=${list}><${Empty} title="Nothing is recorded">${why}<//><//>`;
}

export const Trail = (at) => html`<${Events} ...${at} logs=${[at.collection]} />`;

/** Every log that the user may audit, as one. That is how a person's trail is read. */
export function AllTrails(at) {
  const logs = useLoad(async (signal) => {
    const lists = await Promise.all(["collections", "logs"].map((list) => getAll(`/v1/session/${list}`, {}, signal)));
    const names = [...new Set(lists.flat().map((item) => item.collection))];
    return [...names.filter((name) => can("audit", name)), ...(canEverywhere("audit") ? [null] : [])];
  });
  return html`<${Loaded} from=${logs}>${(all) => html`<${Events} ...${at} logs=${all} />`}<//>`;
}
