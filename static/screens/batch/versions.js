// A batch's versions, each with what it changed.

import { batchPath, pages } from "../../core/api.js";
import { change } from "../../core/changes.js";
import { actor, count, period, size, someOf, time, valueText } from "../../core/format.js";
import { usePages } from "../../core/loading.js";
import { go, link, useReturn } from "../../core/routes.js";
import { can } from "../../core/session.js";
import { html } from "../../core/ui.js";
import { Badge, Button, Facts, Field, Form } from "../../parts/controls.js";
import { ask } from "../../parts/dialog.js";
import { ListEnd } from "../../parts/lists.js";
import { notify } from "../../parts/notices.js";

export function aboutPruning({ keep_versions, trash_seconds }) {
  if (!keep_versions) return "Earlier versions stay as they are.";
  const when = trash_seconds ? `${period(trash_seconds)} after it was superseded` : "at once";
  return (
    `This collection keeps ${count(keep_versions, "version")} of a batch's files. An older one is erased ` +
    `${when}, with the files that only it has, unless a hold or retention stands.`
  );
}

/** `current` is the batch as the user has seen it. */
export async function restoreVersion(current, version, policy) {
  let seen = current;
  const submit = () =>
    change(seen, { restore: version }, (now) => {
      seen = now;
      return (
        `Someone has changed the batch meanwhile, and it is now at version ${now.version}. ` +
        `Restoring would undo that change too.`
      );
    }).catch((error) => Promise.reject(Object.assign(error, error.current && { confirm: "Restore anyway" })));
  const body = html`
    <p>Its files and attributes replace those of version ${current.version}, as a new version.</p>
    <p>${aboutPruning(policy)}</p>`;
  if (!(await ask({ title: `Restore version ${version}?`, body, confirm: "Restore", submit }))) return;
  notify(`Restored version ${version}.`);
  go(link(current));
}

/** `earlier` is the version before, if that is kept. */
function attributeChanges({ changes, attributes }, earlier) {
  const valueIn = (set, name) => set && Object.hasOwn(set, name) && valueText(set[name]);
  return changes.attributes.map((name) => {
    const old = valueIn(earlier?.attributes, name);
    const value = valueIn(attributes, name);
    const now = value === false ? html`<em>removed</em>` : value;
    return html`<p>${name}: ${old !== false && earlier && html`<del>${old}</del> → `}${now}</p>`;
  });
}

function Changes({ item, earlier }) {
  const { counts, retention, ...changes } = item.changes;
  const renames = Object.entries(changes.renamed).map(([from, to]) => `${from} → ${to}`);
  const files = (verb, names, total) => total > 0 && [`${verb} ${count(total, "file")}`, someOf(names, total)];
  const keeping = retention && [
    retention.hold ? "on hold" : "no hold",
    retention.retain_until && `retained until ${time(retention.retain_until)}`,
    retention.expires_at && `expires ${time(retention.expires_at)}`,
  ];
  const pairs = [
    ["Restored", changes.restored && `version ${changes.restored}`],
    ["Restored", changes.undeleted && "from the trash or a backup"],
    files("Added", changes.added, counts.added),
    files("Changed", changes.changed, counts.changed),
    files("Renamed", renames, counts.renamed),
    files("Removed", changes.removed, counts.removed),
    ["Redacted", changes.redacted && "in every version"],
    ["Purged", changes.purged && "a file, from every version"],
    ["Attributes", changes.attributes.length > 0 && attributeChanges(item, earlier)],
    ["Retention", keeping?.filter(Boolean).join(", ")],
  ];
  return html`<${Facts} pairs=${pairs.filter(Boolean)} />`;
}

export function Versions({ current: batch, policy }) {
  const list = usePages(() => pages(`${batchPath(batch)}/versions`, { limit: 50 }));
  useReturn(list.isStarted);
  const card = (item, position) => {
    const { version } = item;
    const restore = () => restoreVersion({ ...batch, version: list.items[0].version }, version, policy);
    const actions = html`
      <a class="button" href=${link(batch, { version })} aria-label="View version ${version}">View</a>
      <${Button} when=${can("write", batch.collection)} aria-label="Restore version ${version}" onClick=${restore}>
        Restore
      <//>`;
    return html`
      <li class="card" key=${version}>
        <div class="heading">
          <div>
            <h2>Version ${version} ${position === 0 && html`<${Badge}>Current<//>`}</h2>
            <p class="quiet">
              ${[time(item.at), actor(item), count(item.file_count, "file"), size(item.size)].join(" · ")}
            </p>
          </div>
          ${position > 0 && html`<div class="actions">${actions}</div>`}
        </div>
        <${Changes} item=${item} earlier=${list.items[position + 1]} />
      </li>`;
  };
  // The last one of a page waits for the next, which has its old values.
  const known = list.isDone ? list.items : list.items.slice(0, -1);
  return html`
    <div class="stack narrow">
      <${Form} class="filters" onValues=${({ at }) => go(link(batch, { at: new Date(at).toJSON() }))}>
        <${Field} label="See it as it was on" name="at" type="datetime-local" required />
        <button>Show</button>
      <//>
      <ol class="stack">${known.map(card)}</ol>
      <${ListEnd} list=${list} />
    </div>`;
}
