// One collection: its heading, and the tab that the URL names.

import { collectionPath, get } from "../core/api.js";
import { totals } from "../core/format.js";
import { useLoad } from "../core/loading.js";
import { go, link } from "../core/routes.js";
import { can } from "../core/session.js";
import { html } from "../core/ui.js";
import { BatchField } from "../parts/batch-field.js";
import { Button, Empty, Failure, Tabs, chooseTab } from "../parts/controls.js";
import { ask } from "../parts/dialog.js";
import { Policy } from "./admin/policy.js";
import { Trail } from "./audit/trail.js";
import { Counters } from "./counters.js";
import { Holds } from "./records/holds.js";
import { Trash } from "./records/trash.js";
import { BatchSearch } from "./search/batches.js";
import { FileSearch } from "./search/files.js";
import { FILTERS } from "./search/form.js";
import { Totals } from "./search/totals.js";
import { UploadScreen } from "./upload.js";

async function newBatch(collection) {
  const body = html`<${BatchField} collection=${collection} required />`;
  const batch = await ask({ title: "New batch", body, confirm: "Continue", submit: (values) => values.batch });
  if (batch) go(link({ collection, batch }));
}

const SEARCH_TABS = [null, "files", "totals"];

/** A search goes along from one of its tabs to another. */
function tabLink({ collection, parameters }, tab) {
  const isKept = tab !== parameters.get("tab") && [tab, parameters.get("tab")].every((it) => SEARCH_TABS.includes(it));
  const search = FILTERS.map((name) => [name, isKept && parameters.get(name)]);
  return link({ collection }, { tab, ...Object.fromEntries(search) });
}

export function CollectionScreen(at) {
  const { collection } = at;
  const may = (right) => can(right, collection);
  const { value: policy, error } = useLoad((signal) => (may("read") ? get(collectionPath(collection), signal) : null));
  const choice = chooseTab(
    [
      may("read") && { name: "batches", label: "Batches", screen: BatchSearch },
      may("read") && { name: "files", label: "Files", screen: FileSearch },
      may("read") && { name: "totals", label: "Totals", screen: Totals },
      may("append") && { name: "upload", label: "Upload", screen: UploadScreen },
      (may("read") || may("retain")) && { name: "holds", label: "Holds", screen: Holds },
      may("delete") && { name: "trash", label: "Trash", screen: Trash },
      may("audit") && { name: "audit", label: "Audit trail", screen: Trail },
      may("read") && { name: "counters", label: "Counters", screen: Counters },
      may("admin") && { name: "policy", label: "Policy", screen: Policy },
    ],
    at.parameters,
  );
  const screen = () => {
    if (!choice.open) return html`<${Empty} title="Nothing to show">You have no right here that this page can use.<//>`;
    // A collection's log outlives it.
    if (error && choice.open.screen !== Trail) return html`<${Failure} error=${error} />`;
    return html`<${choice.open.screen} ...${at} policy=${policy} />`;
  };
  return html`
    <div class="heading">
      <div><h1>${collection}</h1>${may("read") && html`<p class="quiet line">${policy && totals(policy)}</p>`}</div>
      <${Button} when=${may("read") && may("append") && !error} class="solid" onClick=${() => newBatch(collection)}>
        New batch
      <//>
    </div>
    <${Tabs} label="Collection" ...${choice} href=${(tab) => tabLink(at, tab)} />
    ${screen()}`;
}
