// Backups and snapshots. Restoring one takes keys or an empty store, so that is for the command line.

import { get, pages, send } from "../../core/api.js";
import { count, number, size, time, totals } from "../../core/format.js";
import { useLoad, usePages } from "../../core/loading.js";
import { html } from "../../core/ui.js";
import { Badge, Button, Empty, Field, Loaded } from "../../parts/controls.js";
import { act, tell } from "../../parts/dialog.js";
import { Table } from "../../parts/lists.js";

export function Findings({ items, total = items.length }) {
  const line = ({ finding, collection, batch, name, cause }) => {
    const place = [collection, batch, name].filter(Boolean).join(" / ");
    return html`<li>${[finding.replace("_", " "), place, cause].filter(Boolean).join(": ")}</li>`;
  };
  return (
    total > 0 &&
    html`<ul>${items.map(line)}${total > items.length && html`<li>and ${number(total - items.length)} more</li>`}</ul>`
  );
}

async function report(what, { lacking = [], lacking_count, warnings = [] }) {
  if (!lacking_count && !warnings.length) return;
  const title = lacking_count ? `The ${what} lacks ${count(lacking_count, "file")}` : `The ${what} has warnings`;
  await tell(
    title,
    html`${warnings.map((text) => html`<p>${text}</p>`)}<${Findings} items=${lacking} total=${lacking_count} />`,
  );
}

export async function takeBackup() {
  const body = "This copies what has changed since the last one, and answers when it has finished.";
  const done = (backup) => `Backup ${backup.number} is taken. It copied ${size(backup.copied_bytes)}.`;
  const taken = await act({
    title: "Back up now",
    body,
    confirm: "Back up",
    submit: () => send("POST", "/v1/backups"),
    done,
  });
  if (taken) await report("backup", taken);
}

function adopt() {
  const body =
    "Do this only if this store replaces the one that made these backups, as after a move or a rollback. " +
    "This store will then prune them, and the other can no longer back up there.";
  const submit = () => send("POST", "/v1/backups/adopt");
  return act({
    title: "Take the repository over?",
    body,
    confirm: "Take it over",
    isDangerous: true,
    submit,
    done: "This store now backs up there.",
  });
}

async function takeSnapshot() {
  const body = html`
    <${Field} label="Name" name="name" required placeholder="2026-q1"
      hint="It keeps its files, erased ones too, until it is deleted." />`;
  const taken = await act({
    title: "Take a snapshot",
    body,
    confirm: "Take it",
    submit: ({ name }) => send("POST", "/v1/snapshots", { json: { name } }),
  });
  if (taken) await report("snapshot", taken);
}

function deleteSnapshot({ name }) {
  const submit = () => send("DELETE", `/v1/snapshots/${encodeURIComponent(name)}`);
  return act({
    title: `Delete the snapshot ${name}?`,
    body: "What only it still has is erased for good.",
    confirm: "Delete",
    isDangerous: true,
    submit,
  });
}

const lacks = ({ lacking_count }) =>
  lacking_count > 0 && html`<${Badge} kind="warning">lacks ${count(lacking_count, "file")}<//>`;

const HOLDINGS = [
  { label: "Taken", cell: (item) => time(item.created_at) },
  {
    label: "Has",
    cell: (item) => [totals(item), lacks(item)],
  },
];

function BackupTable() {
  const columns = [
    { label: "Backup", kind: "main", cell: (backup) => backup.name },
    ...HOLDINGS,
    { label: "Copied", cell: (backup) => size(backup.copied_bytes) },
  ];
  return html`
    <div class="toolbar">
      <h2>In the repository</h2>
      <div class="actions">
        <${Button} onClick=${adopt}>Take over<//><${Button} class="solid" onClick=${takeBackup}>Back up now<//>
      </div>
    </div>
    <${Table} label="Backups" columns=${columns} list=${usePages(() => pages("/v1/backups"))}>
      <${Empty} title="No backup yet" />
    <//>`;
}

export function Backups() {
  const none = html`
    <${Empty} title="This server takes no backups">
      Start it with --backup-to, and a folder or a bucket somewhere else.
    <//>`;
  const remove = (snapshot) =>
    html`
      <${Button} class="danger" aria-label="Delete ${snapshot.name}" onClick=${() => deleteSnapshot(snapshot)}>
        Delete
      <//>`;
  const columns = [
    { label: "Snapshot", kind: "main", cell: (snapshot) => snapshot.name },
    ...HOLDINGS,
    { label: "", kind: "buttons", cell: remove },
  ];
  return html`
    <${Loaded} from=${useLoad((signal) => get("/v1/status", signal))}>
      ${(status) => (status.has_repository ? html`<${BackupTable} />` : none)}
    <//>
    <div class="toolbar"><h2>Snapshots</h2><${Button} onClick=${takeSnapshot}>Take a snapshot<//></div>
    <${Table} label="Snapshots" columns=${columns} list=${usePages(() => pages("/v1/snapshots"))}>
      <${Empty} title="No snapshots">
        A snapshot is the store at one instant, with tables that DuckDB and Spark can read.
      <//>
    <//>`;
}
