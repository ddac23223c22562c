// Each kind of event as what follows its actor in a sentence. `batch` is the batch's link, and `event` the API's.

import { and, count, number, period, size, someOf, time } from "../../core/format.js";
import { html } from "../../core/ui.js";

/** An event names the first 100 files. `total` is how many there were, where that is known. */
function filesOf({ names = [], redacted }, otherwise, total) {
  if (!names.length) return redacted ? "files whose names are redacted" : otherwise;
  if (redacted) return `${names.slice(0, 5).join(", ")} and others, some with redacted names`;
  return names.length < 100 || total ? someOf(names, total) : `${names.slice(0, 5).join(", ")} and others`;
}

const times = ({ count: repeats }) => (repeats > 1 ? `, ${number(repeats)} times` : "");
const other = ({ collection, batch }) => `${batch} in ${collection}`;
const listed = (verb, names, noun = "") => names?.length > 0 && `${verb} ${noun}${someOf(names)}`;

function write(event, batch) {
  const { counts = {}, created_at: dates } = event;
  const kinds = ["added", "changed", "renamed", "removed"].filter((kind) => counts[kind]);
  const total = kinds.reduce((sum, kind) => sum + counts[kind], 0);
  const parts = [
    ...kinds.map((kind) => `${kind} ${count(counts[kind], "file")}`),
    listed("set", event.attributes_set),
    listed("cleared", event.attributes_removed),
    dates?.before && `moved its creation from ${time(dates.before)} to ${time(dates.after)}`,
  ];
  const files = filesOf(event, null, counts.renamed ? undefined : total);
  const named = files && ` (${counts.renamed ? "old and new names: " : ""}${files})`;
  const verb = dates && !dates.before ? "created" : `made version ${event.version} of`;
  return html`${verb} ${batch}${parts.some(Boolean) && `: ${and(parts)}`}${named}`;
}

function read(event, batch) {
  const files = filesOf(event);
  const doing = {
    file: `opened ${files ?? "a file"} of`,
    archive: `downloaded ${files ? `${files} of` : "all of"}`,
    pdf: `downloaded a PDF of ${files ? `${files} of` : "all of"}`,
    thumbnail: `saw a preview of ${files ?? "a file"} in`,
    annotation: `read an annotation of ${files ?? "a file"} in`,
    metadata: event.detail === "history" ? `read the history of${files ? ` ${files} in` : ""}` : "looked at",
  }[event.kind];
  return doing ? html`${doing} ${batch}${times(event)}` : `made a ${event.detail ?? "search"}`;
}

function copy(event, batch) {
  const { from, to } = event;
  const what = `${(from ?? to).moved ? "moved" : "copied"} ${filesOf(event, "files")} from`;
  return from ? html`${what} ${other(from)} to ${batch}` : html`${what} ${batch} to ${other(to)}`;
}

function redact(event, batch) {
  const parts = [
    listed("the values of", event.attributes_removed),
    listed("the annotations", event.annotations_removed),
    event.blanked?.length > 0 && `file names in ${count(event.blanked.length, "entry")} of this trail`,
  ];
  return parts.some(Boolean)
    ? html`redacted ${and(parts)} of ${batch}`
    : html`made a redaction of ${batch} that found nothing`;
}

function annotate(event, batch) {
  const parts = [
    listed("stored", event.annotations_set, "the annotation "),
    listed("deleted", event.annotations_removed, "the annotation "),
  ];
  return html`${and(parts) || "changed annotations"} on ${filesOf(event, "files")} of ${batch}`;
}

function policy({ detail }) {
  if (!detail?.startsWith("{")) return detail;
  const { trash_seconds, retain_seconds, ttl_seconds, keep_versions, quota_bytes, ...rest } = JSON.parse(detail);
  return and([
    trash_seconds !== undefined && (trash_seconds ? `a trash of ${period(trash_seconds)}` : "no trash"),
    retain_seconds && `a retention of ${period(retain_seconds)}`,
    ttl_seconds && `expiry after ${period(ttl_seconds)}`,
    keep_versions && `${count(keep_versions, "version")} kept`,
    Number.isFinite(quota_bytes) && `a quota of ${size(quota_bytes)}`,
    rest.charset && `names in ${rest.charset}`,
    rest.index_content && "an index of hashes",
    listed("types for", Object.keys(rest.attributes ?? {})),
    rest.audit_reads ? "reads recorded" : "reads not recorded",
  ]);
}

/** Its detail is a route, such as `GET /v1/collections/{collection}/trash, in claims`. */
function attempt({ detail }) {
  const [, method, path, place = ""] = detail.match(/^(\S+) (\S+?)(?:,( in .*))?$/) ?? [];
  const kind = { GET: "a read", HEAD: "a read", DELETE: "a deletion" }[method] ?? "a request";
  const subject = path?.split("/").findLast((part) => !part.startsWith("{"));
  return subject ? `${kind} (${subject}${place})` : detail;
}

const grant =
  (words) =>
  ({ detail }) => {
    const { name, group, rights, collections } = JSON.parse(detail);
    const where = collections.includes("*") ? "all collections" : and(collections);
    return `${words} ${name ?? group}, with ${and(rights)} in ${where}`;
  };

function refused(event, batch) {
  const how = event.detail ? "stopped by a failure of" : "turned down by";
  return html`had an upload${event.batch && html` to ${batch}`} ${how} the gate ${event.hook}`;
}

const date = (text) => (Number.isNaN(Date.parse(text)) ? null : time(text));
const about = (words) => (event) => `${words} ${event.detail ?? ""}`.trim();
const noting = (words) => (event) => (event.detail ? `${words}: ${event.detail}` : words);

/** Each has its name in the filter, and its sentence. */
export const ACTIONS = {
  write: ["Changes", write],
  read: ["Reads", read],
  link: [
    "Links",
    (event, batch) => html`made a link to ${filesOf(event, "all")} of ${batch}, until ${time(event.expires_at)}`,
  ],
  copy: ["Copies and moves", copy],
  annotate: ["Annotations", annotate],
  annotate_failed: [
    "Failed annotations",
    (event, batch) => html`could not annotate ${filesOf(event, "files")} of ${batch}`,
  ],
  hold: ["Holds", (event, batch) => html`put ${batch} under the hold ${event.hold ?? "default"}`],
  release: ["Releases", (event, batch) => html`released the hold ${event.hold ?? "default"} from ${batch}`],
  retain: ["Retentions", (event, batch) => html`retained ${batch} until ${date(event.detail) ?? event.detail}`],
  set_expiry: [
    "Changes of expiry",
    (event, batch) =>
      html`set ${batch} ${date(event.detail) ? `to expire on ${date(event.detail)}` : "never to expire"}`,
  ],
  delete: ["Deletions", (_, batch) => html`deleted ${batch}`],
  expire: ["Expiries", (_, batch) => html`moved ${batch} to the trash, since it had expired`],
  undelete: ["Returns from the trash", (_, batch) => html`restored ${batch} from the trash`],
  erase: [
    "Erased batches",
    (event, batch) => html`erased ${batch} for good, as it was deleted at version ${event.version}`,
  ],
  purge: ["Purged files", (event, batch) => html`purged ${filesOf(event, "a file")} from every version of ${batch}`],
  prune: ["Prunings", (_, batch) => html`erased old versions of ${batch}`],
  redact: ["Redactions", redact],
  denied: [
    "Denials",
    (event, batch) =>
      html`was denied ${attempt(event)}${event.batch && html` on ${batch}`}, for lack of the
      right ${event.right}${times(event)}`,
  ],
  refused: ["Refused uploads", refused],
  damage: [
    "Damage",
    (event, batch) => html`found damage${event.batch && html` in ${batch}`}: ${and([filesOf(event), event.detail])}`,
  ],
  heal: [
    "Healing",
    (event, batch) => html`healed ${filesOf(event, "files")} of ${batch}${event.detail && ` (${event.detail})`}`,
  ],
  restore: [
    "Restores from backups",
    (event, batch) => html`restored ${event.batch ? batch : "the store"} (${event.detail})`,
  ],
  describe: [
    "New facts",
    (event, batch) => html`updated the types and facts of ${filesOf(event, "files")} in ${batch}`,
  ],
  create_collection: ["New collections", () => "created the collection"],
  policy: ["Changes of policy", (event) => `set the policy: ${policy(event)}`],
  delete_collection: ["Deleted collections", () => "deleted the collection"],
  clear_counters: ["Cleared counters", about("cleared the counters")],
  create_token: ["New tokens", grant("created the token")],
  rotate_token: ["Rotated tokens", grant("rotated the token")],
  revoke_token: ["Revoked tokens", grant("revoked the token")],
  set_role: ["Roles", grant("set the role of")],
  delete_role: ["Deleted roles", grant("deleted the role of")],
  sign_in: ["Sign-ins", () => "signed in"],
  sign_out: ["Sign-outs", () => "signed out"],
  end_sessions: ["Ended sessions", (event) => noting(`ended ${count(event.count ?? 1, "session")}`)(event)],
  failed_sign_ins: [
    "Failed sign-ins",
    (event) => `refused ${count(event.count, "bad credential")} from ${event.address}`,
  ],
  snapshot: ["Snapshots", about("took the snapshot")],
  delete_snapshot: ["Deleted snapshots", about("deleted the snapshot")],
  backup: ["Backups", noting("took a backup")],
  adopt_backups: ["Adopted backups", noting("took the backups over")],
  replay_hook: ["Replayed hooks", (event) => noting(`ran the hook ${event.hook} again`)(event)],
};
