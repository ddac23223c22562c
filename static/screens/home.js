// What concerns the whole store: its collections, its audit trails and its administration.

import { collectionPath, get, getAll, send, unlessMissing } from "../core/api.js";
import { and, size, totals } from "../core/format.js";
import { useLoad } from "../core/loading.js";
import { go, link, useReturn } from "../core/routes.js";
import { can, canEverywhere, canSomewhere, session } from "../core/session.js";
import { html } from "../core/ui.js";
import { Button, Empty, Field, Loaded, Tabs, Toolbar, chooseTab } from "../parts/controls.js";
import { ask } from "../parts/dialog.js";
import { Roles, Sessions, Tokens } from "./admin/access.js";
import { Backups } from "./admin/backups.js";
import { Status } from "./admin/status.js";
import { AllTrails } from "./audit/trail.js";

async function create() {
  const submit = async ({ collection }) => {
    if (!can("admin", collection)) throw new Error(`You may create only ${and(session.value.caller.collections)}.`);
    // A PUT would reset the policy of one that is already there.
    if (await get(collectionPath(collection)).catch(unlessMissing))
      throw new Error(`There is already a collection ${collection}.`);
    return send("PUT", collectionPath(collection));
  };
  const body = html`
    <${Field} label="Name" name="collection" required hint="Letters, digits, dots and dashes, such as claims" />`;
  const made = await ask({ title: "New collection", body, confirm: "Create", submit });
  if (made) go(link(made));
}

function CollectionCard({ item }) {
  const { collection, quota_bytes, stored_bytes } = item;
  const jobs = { append: "Upload", audit: "Audit trail", retain: "Holds", delete: "Trash" };
  const allowed = Object.entries(jobs).flatMap(([right, job]) => (can(right, collection) ? [job] : []));
  const quota = html`
    <meter max=${quota_bytes} value=${stored_bytes} aria-label="Quota used" />
    <span class="quiet">${size(stored_bytes)} of ${size(quota_bytes)} used</span>`;
  return html`
    <a class="card" href=${link(item)}>
      <h2>${collection}</h2>
      <span class="quiet">${"size" in item ? totals(item) : allowed.join(" · ")}</span>
      ${quota_bytes > 0 && quota}
    </a>`;
}

async function loadCollections(signal) {
  const [own, readable] = await Promise.all(
    ["/v1/session/collections", "/v1/collections"].map((path) => getAll(path, {}, signal)),
  );
  const byName = new Map(readable.map((item) => [item.collection, item]));
  return own.map((item) => byName.get(item.collection) ?? item);
}

function Collections() {
  const collections = useLoad(loadCollections);
  useReturn(Boolean(collections.value));
  const isMissing = (name) => collections.value?.every((item) => item.collection !== name);
  const mayCreate = session.value.caller.collections.some(
    (name) => can("admin", name) && (name === "*" || isMissing(name)),
  );
  const advice = mayCreate ? "Create one for each business system." : "There is none that you have a right in.";
  const cards = (items) =>
    items.length
      ? html`
        <div class="cards">
          ${items.map((item) => html`<${CollectionCard} key=${item.collection} item=${item} />`)}
        </div>`
      : html`<${Empty} title="No collections yet">${advice}<//>`;
  return html`
    <${Toolbar} text="Each has its own policy, access and audit trail.">
      <${Button} when=${mayCreate} class="solid" onClick=${create}>New collection<//>
    <//>
    <${Loaded} from=${collections}>${cards}<//>`;
}

export function HomeScreen(at) {
  const isOperator = canEverywhere("admin");
  const choice = chooseTab(
    [
      { name: "collections", label: "Collections", screen: Collections },
      canSomewhere("audit") && { name: "audit", label: "Audit trail", screen: AllTrails },
      isOperator && { name: "tokens", label: "Tokens", screen: Tokens },
      isOperator && { name: "roles", label: "Roles", screen: Roles },
      isOperator && { name: "sessions", label: "Sessions", screen: Sessions },
      canEverywhere("metrics") && { name: "status", label: "Status", screen: Status },
      isOperator && { name: "backups", label: "Backups", screen: Backups },
    ],
    at.parameters,
  );
  return html`
    <div class="heading"><h1>${choice.open.label}</h1></div>
    <${Tabs} label="Store" ...${choice} href=${(tab) => link({}, { tab })} />
    <${choice.open.screen} ...${at} />`;
}
