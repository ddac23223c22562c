// Values as people read and type them.

const dateAndTime = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
const toTheSecond = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const digits = new Intl.NumberFormat();
const threeDigits = new Intl.NumberFormat(undefined, { maximumSignificantDigits: 3 });
const conjunction = new Intl.ListFormat("en-GB");

export const DAY = 86_400;
export const TIME_ZONE = dateAndTime.resolvedOptions().timeZone;

export const time = (text) => dateAndTime.format(new Date(text));
export const exactTime = (text) => toTheSecond.format(new Date(text));
export const number = (value) => digits.format(value);
export const valueText = (value) => (typeof value === "string" ? value : JSON.stringify(value));
export const and = (parts) => conjunction.format(parts.filter(Boolean));
export const sum = (items, field) => items.reduce((total, item) => total + item[field], 0);

const plural = (noun) => noun.replace(/ch$/, "che").replace(/ry$/, "rie") + "s";
export const count = (amount, noun) => `${number(amount)} ${amount === 1 ? noun : plural(noun)}`;

/** p2 comes before p10. */
export const naturally = new Intl.Collator(undefined, { numeric: true }).compare;

/** Takes the differences of case, width and typographic quotes and dashes out of a text, as the server does. */
export const fold = (text) =>
  text
    .normalize("NFKC")
    .toLowerCase()
    .replace(/[‘’ʼ]/g, "'")
    .replace(/[“”„]/g, '"')
    .replace(/[‐-—−]/g, "-");

export const isPast = (text) => new Date(text ?? 0) <= new Date();

export function size(bytes) {
  const power = Math.min(5, Math.floor(Math.log10(Math.max(1, bytes)) / 3));
  return `${threeDigits.format(bytes / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB", "PB"][power]}`;
}

export function clock(seconds) {
  const whole = Math.round(seconds);
  return `${Math.floor(whole / 60)}:${String(whole % 60).padStart(2, "0")}`;
}

export function period(seconds) {
  const units = Object.entries({ day: DAY, hour: 3600, minute: 60 });
  const [unit, length] = units.find(([, length]) => seconds >= length) ?? ["second", 1];
  return count(Math.round((10 * seconds) / length) / 10, unit);
}

/** A person is `Name <issuer#subject>`. Their name can be that of a token, so it never stands alone. */
export function actorName(actor) {
  const [, name] = actor.match(/^([^<]*) <.*>$/s) ?? [];
  return name === undefined ? actor : `${name} (person)`;
}

export const actor = (item) => actorName(item.actor) + (item.on_behalf_of ? ` for ${item.on_behalf_of}` : "");

/** `total` is for a list that the server has cut. */
export function someOf(names, total = names.length) {
  const shown = names.slice(0, 5);
  return and([...shown, total > shown.length && `${number(total - shown.length)} more`]);
}

/** The start of a day of a date field, where the user is. */
export function midnight(day, daysLater = 0) {
  const date = new Date(`${day}T00:00`);
  date.setDate(date.getDate() + daysLater);
  return day ? date.toJSON() : null;
}

/** For a date field. */
export const dayOf = (text) => (text ? new Date(text).toLocaleDateString("sv") : "");

export const totals = ({ batch_count, file_count, size: bytes }) =>
  `${count(batch_count, "batch")} · ${count(file_count, "file")} · ${size(bytes)}`;

/** Spells it as the server will. */
export const asFileName = (text) => text.normalize().replaceAll("\\", "/");

/** Adds up two objects of counts, key by key. */
export function addCounts(counts, more = {}) {
  const total = new Map(Object.entries(counts));
  for (const [key, amount] of Object.entries(more)) total.set(key, (total.get(key) ?? 0) + amount);
  return Object.fromEntries(total);
}
