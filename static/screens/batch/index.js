// One batch: its heading, and the tab that the URL names. A batch that is gone still has its records and its trail.

import { batchPath, collectionPath, get, headOf, query } from "../../core/api.js";
import { count, isPast, naturally, size, time } from "../../core/format.js";
import { useLoad } from "../../core/loading.js";
import { link } from "../../core/routes.js";
import { can } from "../../core/session.js";
import { html } from "../../core/ui.js";
import { Badge, Button, Empty, Failure, Loading, Tabs, chooseTab } from "../../parts/controls.js";
import { Trail } from "../audit/trail.js";
import { BatchRecords } from "../records/batch.js";
import { deleteBatch } from "../records/erasing.js";
import { holdBatch } from "../records/holds.js";
import { Trash } from "../records/trash.js";
import { UploadScreen } from "../upload.js";
import { Files } from "./files.js";
import { makeLink, wholeBatchUrl } from "./share.js";
import { Versions, restoreVersion } from "./versions.js";

/** Returns the batch as the URL asks for it, which is null where there is none, and its collection's policy. */
async function load({ collection, batch: id, parameters }, signal) {
  if (!can("read", collection)) return { current: null, policy: null };
  const pin = { version: parameters.get("version"), at: parameters.get("at") };
  const isPinned = Boolean(pin.version ?? pin.at);
  const unlessGone = (error) => (error.code === "batch_not_found" && !isPinned ? null : Promise.reject(error));
  const [current, policy] = await Promise.all([
    get(batchPath({ collection, batch: id }) + query(pin), signal).catch(unlessGone),
    get(collectionPath(collection), signal),
  ]);
  current?.files.sort((left, right) => naturally(left.name, right.name));
  return { current, policy, isPinned };
}

function Heading({ current: batch, isPinned }) {
  const may = (right) => !isPinned && can(right, batch.collection);
  const isRetained = !isPast(batch.retain_until);
  const badges = [
    ...batch.holds.map(({ name }) => (name === "default" ? "On hold" : `On hold: ${name}`)),
    isRetained && `Retained until ${time(batch.retain_until)}`,
    batch.expires_at && `Expires ${time(batch.expires_at)}`,
  ];
  const facts = [
    `Version ${batch.version}`,
    count(batch.file_count, "file"),
    size(batch.size),
    `changed ${time(batch.updated_at)}`,
  ];
  const downloads = html`
    <a class="button solid" href=${wholeBatchUrl(batch, "archive")} download>Download all</a>
    <a class="button" href=${wholeBatchUrl(batch, "pdf")} target="_blank">As one PDF</a>
    <${Button} onClick=${() => makeLink(batch)}>Share a link<//>`;
  return html`
    <div class="heading">
      <div>
        <h1>${batch.batch}</h1>
        <p class="quiet">
          ${facts.join(" · ")} ${badges.filter(Boolean).map((text) => html`<${Badge} kind="warning">${text}<//>`)}
        </p>
      </div>
      <div class="actions">
        ${batch.file_count > 0 && downloads}
        <${Button} when=${may("retain") || (may("write") && !batch.hold)} onClick=${() => holdBatch(batch)}>Hold<//>
        <${Button} when=${may("delete")} class="danger" disabled=${batch.hold || isRetained}
          onClick=${() => deleteBatch(batch)}>Delete<//>
      </div>
    </div>`;
}

function Pinned({ current: batch, policy, parameters }) {
  const restore = async () => restoreVersion(await headOf(batch), batch.version, policy);
  const when = parameters.has("at") ? `, which was current on ${time(parameters.get("at"))}` : "";
  return html`
    <div class="banner">
      <span>You are looking at version ${batch.version}${when}.</span>
      <a href=${link(batch)}>Go to the current one</a>
      <${Button} when=${can("write", batch.collection)} onClick=${restore}>Restore this version<//>
    </div>`;
}

function Absent(at) {
  const may = (right) => can(right, at.collection);
  const advice = may("append") ? "Add files to create it." : "It may have been deleted.";
  return html`
    ${may("read") && html`<${Empty} title="There is no such batch">${advice}<//>`}
    ${may("delete") && html`<${Trash} ...${at} />`}
    ${may("append") && html`<${UploadScreen} ...${at} />`}`;
}

export function BatchScreen(at) {
  const { collection, batch, parameters } = at;
  const may = (right) => can(right, collection);
  const { value: loaded, error } = useLoad((signal) => load(at, signal));
  const isTrailAlone = error && parameters.get("tab") === "audit" && may("audit");
  if (error && !isTrailAlone) return html`<div class="heading"><h1>${batch}</h1></div><${Failure} error=${error} />`;
  if (!loaded && !error) return html`<${Loading} />`;
  const { current, isPinned } = loaded ?? {};
  const choice = chooseTab(
    [
      (may("read") || may("append")) && { name: "files", label: "Files", screen: current ? Files : Absent },
      current && { name: "versions", label: "Versions", screen: Versions },
      (current || may("delete") || may("retain")) && { name: "records", label: "Records", screen: BatchRecords },
      may("audit") && { name: "audit", label: "Audit trail", screen: Trail },
    ],
    parameters,
  );
  return html`
    ${current ? html`<${Heading} ...${loaded} />` : html`<div class="heading"><h1>${batch}</h1></div>`}
    ${isPinned && html`<${Pinned} ...${loaded} parameters=${parameters} />`}
    <${Tabs} label="Batch" ...${choice} href=${(tab) => link({ collection, batch }, { tab })} />
    ${
      choice.open
        ? html`<${choice.open.screen} ...${at} ...${loaded} />`
        : html`<${Empty} title="You may not see this batch" />`
    }`;
}
