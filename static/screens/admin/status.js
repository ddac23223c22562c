// How backups, scrubs, erasure, hooks and the disk are doing.

import { get, pages, send } from "../../core/api.js";
import { DAY, count, number, period, size, someOf, time } from "../../core/format.js";
import { refresh, useLoad, usePages } from "../../core/loading.js";
import { canEverywhere } from "../../core/session.js";
import { html } from "../../core/ui.js";
import { Badge, Button, Card, Facts, Field, Loaded, Toolbar } from "../../parts/controls.js";
import { act, tell } from "../../parts/dialog.js";
import { Table } from "../../parts/lists.js";
import { Findings, takeBackup } from "./backups.js";

// Each of these returns whether all is well, and a sentence; or null where its figures could not be read.

function backups({ has_repository, last_backup_at, backup_age_seconds: age, backup_lacking_files: lacking }) {
  if (!has_repository) return [false, "This server takes no backups. Start it with --backup-to."];
  if (age === null) return null;
  if (!last_backup_at) return [false, "There is no backup yet."];
  const lacks = lacking ? ` The last one lacks ${count(lacking, "file")}.` : "";
  return [age < 2 * DAY && !lacking, `They are up to ${period(age)} behind.${lacks}`];
}

function scrubs({ scrub_finished_at: at, scrub_findings: findings, damaged_batches: damaged }) {
  if (findings === null || damaged === null) return null;
  const last = at
    ? `The last full scrub ended on ${time(at)}, with ${count(findings, "finding")}.`
    : "No full scrub has ended yet.";
  return [!findings && !damaged, `${last} Batches known to be damaged: ${number(damaged)}.`];
}

function erasure({ oldest_erasure_seconds: age }) {
  return age === null
    ? null
    : [
        age < DAY,
        age ? `The oldest erasure has waited ${period(age)} to leave the disk.` : "Nothing waits to be erased.",
      ];
}

function hooks({ hook_behind: behind, hook_failed: failed }) {
  return behind === null
    ? null
    : [
        !failed,
        behind + failed
          ? `They are ${count(behind, "entry")} behind, with ${count(failed, "failure")}.`
          : "None is behind, or has failed.",
      ];
}

function disk({ disk_free_bytes: free, disk_is_short: isShort }) {
  return free === null
    ? null
    : [!isShort, `This server has ${size(free)} free.${isShort ? " Uploads are refused, or soon will be." : ""}`];
}

function workers(status) {
  const failing = status.workers.filter((worker) => worker.failing_steps).map((worker) => worker.name);
  return [
    !failing.length,
    failing.length
      ? `Failing: ${someOf(failing)}. The server's log has the causes.`
      : `None of the ${status.workers.length} is failing.`,
  ];
}

async function scrub() {
  const body = html`
    <p>This reads every stored byte, and heals what is damaged from the backups. It answers when it has finished.</p>
    <${Field} label="Only this collection" name="collection" />
    <${Field} label="Only this batch of it" name="batch" />`;
  const submit = ({ collection, batch }) =>
    send("POST", "/v1/scrub", { json: { collection: collection || undefined, batch: batch || undefined } });
  const report = await act({ title: "Scrub now", body, confirm: "Scrub", submit });
  if (!report) return;
  const pairs = [
    ["Checked", size(report.checked_bytes)],
    ["Healed", number(report.healed)],
    ["Still damaged", number(report.damaged)],
  ];
  await tell(
    "The scrub has finished",
    html`<${Facts} pairs=${pairs} /><${Findings} items=${report.findings} total=${report.finding_count} />`,
  );
}

function SweepFigures({ report }) {
  const figures = {
    "Batches expired (erased at once, where there is no trash)": report.expired_batches,
    "Batches erased from the trash": report.erased_batches,
    "Versions pruned": report.pruned_versions,
    "Unfinished uploads dropped": report.expired_uploads,
  };
  const pairs = [
    ...Object.entries(figures).map(([name, figure]) => [name, number(figure)]),
    ["Space freed", size(report.freed_bytes)],
  ];
  return html`
    <${Facts} pairs=${[...pairs, ...report.failures.map(({ worker, error }) => [`Failed in ${worker}`, error])]} />`;
}

async function sweep() {
  const due = await send("POST", "/v1/sweep?dry_run=true");
  const body = html`
    <p>This does at once what the server would do in the background. Due now:</p><${SweepFigures} report=${due} />`;
  const report = await act({ title: "Sweep now", body, confirm: "Sweep", submit: () => send("POST", "/v1/sweep") });
  if (report) await tell("The sweep has finished", html`<${SweepFigures} report=${report} />`);
}

function replay({ name, collection, last_seq }) {
  const body = html`
    <${Field} label="Go on after the entry" name="after" type="number" min="0" required value=${last_seq}
      hint="It has come to entry ${last_seq} of the log of ${collection}. With 0, it does everything again." />`;
  const submit = ({ after }) =>
    send("POST", `/v1/hooks/${encodeURIComponent(name)}/replay`, { json: { collection, after: Number(after) } });
  return act({ title: `Run ${name} again`, body, confirm: "Replay", submit });
}

function HookTable() {
  const list = usePages(() => pages("/v1/hooks"));
  const columns = [
    { label: "Hook", kind: "main", cell: (hook) => html`${hook.name} <${Badge}>${hook.kind}<//>` },
    { label: "Collection", cell: (hook) => hook.collection },
    { label: "Behind", cell: (hook) => number(hook.behind) },
    { label: "Failures", cell: (hook) => number(hook.failed) },
    { label: "Last error", cell: (hook) => hook.last_error && `${time(hook.last_error_at)}: ${hook.last_error}` },
    {
      label: "",
      kind: "buttons",
      cell: (hook) => hook.collection && html`<${Button} onClick=${() => replay(hook)}>Replay<//>`,
    },
  ];
  return html`<${Table} label="Hooks" columns=${columns} list=${list} />`;
}

export function Status() {
  const isOperator = canEverywhere("admin");
  const card = (status, title, judge, label, action) => {
    const [isWell, sentence] = judge(status) ?? [false, "The server could not read this."];
    const badge = html`<${Badge} kind=${isWell ? "good" : "warning"}>${isWell ? "Fine" : "Needs attention"}<//>`;
    return html`
      <${Card} title=${title} actions=${badge}>
        <p>${sentence}</p>
        ${isOperator && action && html`<div><${Button} onClick=${action}>${label}<//></div>`}
      <//>`;
  };
  const cards = (status) => html`
    <div class="cards">
      ${card(status, "Backups", backups, "Back up now", status.has_repository && takeBackup)}
      ${card(status, "Scrubs", scrubs, "Scrub now", scrub)}
      ${card(status, "Erasure", erasure, "Sweep now", sweep)}
      ${card(status, "Hooks", hooks)} ${card(status, "Disk", disk)} ${card(status, "Background work", workers)}
    </div>`;
  return html`
    <${Toolbar} text="As the server that answered sees it."><${Button} onClick=${refresh}>Check again<//><//>
    <div class="stack">
      <${Loaded} from=${useLoad((signal) => get("/v1/status", signal))}>${cards}<//>
      ${isOperator && html`<${HookTable} />`}
    </div>`;
}
