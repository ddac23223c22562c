// Reads the search box as people type in it: `P-1881`, `Policy: "P-1881"; amount ≥ 100`, or the same in full width.

import { and, fold } from "../../core/format.js";

const QUOTES = { '"': '"', "'": "'", "“": "”", "„": "“", "‘": "’", "«": "»", "「": "」", "『": "』", "＂": "＂" };
const SIGNS = { ":": "=", "==": "=", "=>": ">=", "=<": "<=", "<>": "!=", "≥": ">=", "≤": "<=", "≠": "!=", "~": "~=" };
const SIGN = /^\s*(?::\s*(?=[<>≥≤]))?([!<>^~=]=|=[<>]|<>|[=<>:≥≤≠~])\s*/;

/** Only signs and spaces change their width, and every character keeps its position. */
const narrow = (text) => text.replace(/[：；＝＜＞！＾～，\u3000]/g, (wide) => wide.normalize("NFKC"));

function quotedAt(text, position) {
  const end = text.indexOf(QUOTES[text[position]], position + 1);
  return text[position] in QUOTES && end > 0 ? { value: text.slice(position + 1, end), end: end + 1 } : null;
}

class Reader {
  constructor(text, names) {
    this.typed = text;
    this.text = narrow(text);
    this.names = names.toSorted((left, right) => right.length - left.length);
    this.position = 0;
  }

  /** Returns the attribute's name and the sign that stand at a position, with where they end. */
  conditionAt(position) {
    const typed = (name) => this.typed.slice(position, position + name.length);
    const signAfter = (name) => this.text.slice(position + name.length).match(SIGN);
    const fitting = this.names.filter((name) => fold(typed(name)) === fold(name) && signAfter(name));
    const name = fitting.find((name) => name === typed(name)) ?? fitting[0];
    if (!name) return null;
    const [spelled, sign] = signAfter(name);
    return { name, sign: SIGNS[sign] ?? sign, end: position + name.length + spelled.length };
  }

  /** A value ends at its closing quote, at a semicolon, or where another condition begins. */
  value() {
    const start = this.position;
    const quoted = quotedAt(this.typed, start);
    if (quoted) {
      this.position = quoted.end;
      return { value: quoted.value, isQuoted: true };
    }
    const endsHere = (position) =>
      this.text[position] === ";" || (/[\s,]/.test(this.text[position - 1]) && this.conditionAt(position));
    while (this.position < this.text.length && !endsHere(this.position)) this.position++;
    const joint = this.conditionAt(this.position) ? /(\s+(and|&&?))?[\s,，]+$/i : /[\s,，]+$/;
    return { value: this.typed.slice(start, this.position).replace(joint, "") };
  }

  *terms() {
    while ((this.position += this.text.slice(this.position).match(/^[\s;,]*/)[0].length) < this.text.length) {
      const condition = this.conditionAt(this.position);
      this.position = condition?.end ?? this.position;
      yield { name: condition?.name, sign: condition?.sign, ...this.value() };
    }
  }
}

/** Returns each term as `{name, sign, value, isQuoted}`. A value that stands alone has no name. */
export const termsOf = (text, names) => [...new Reader(text.replace(/[\u200b-\u200f\ufeff]/g, ""), names).terms()];

export function spell({ name, sign, value, isQuoted }) {
  const [open, close] = Object.entries(QUOTES).find(([, close]) => !value.includes(close)) ?? ["", ""];
  const text = isQuoted || /[;；=<>]|^["'“„‘«「『\s]|\s$/.test(value) ? open + value + close : value;
  return name ? `${name} ${sign} ${text}` : text;
}

const refusal = (message) => Object.assign(new Error(message), { status: 400 });

/** The API's conditions have no way to spell a name with one of their signs. */
export const isSearchable = (name) => !/[=!<>^]|[~*$]$|^\s|\s$/.test(name);

/** Takes an amount as the user's own language writes it, such as $1,250.50. */
function plainNumber(text) {
  const signs = Object.fromEntries(
    new Intl.NumberFormat().formatToParts(1e6 + 0.5).map(({ type, value }) => [type, value]),
  );
  const [whole, fraction, ...more] = text.replace(/^\p{Sc}\s*|\s*\p{Sc}$/gu, "").split(signs.decimal);
  const digits = whole.split(signs.group.trim() || /\s/);
  // In India, all groups but the last have two digits.
  const isGrouped = /^-?\d+((_\d{3})*|(_\d\d)+_\d{3})$/.test(digits.join("_"));
  const isAmount = isGrouped && !more.length && /^\d*$/.test(fraction ?? "");
  return isAmount ? digits.join("") + (fraction ? `.${fraction}` : "") : text;
}

/** A day or a month stands for all of it. */
function timeConditions(name, text) {
  if (/^\d{4}-\d\d-\d\d$/.test(text)) return [`${name}>=${text}`, `${name}<=${text}`];
  if (/^\d{4}(-\d\d)?$/.test(text)) return [`${name}^=${text}`];
  if (/^\d{4}-\d\d-\d\dT/.test(text)) return [`${name}=${text}`];
  throw refusal(`${name} holds dates. Write one as 2026-03-04, or a month as 2026-03.`);
}

/** `kinds` are those of the values that the attribute has. */
function conditions({ name, sign, value, isQuoted }, kinds) {
  if (!isSearchable(name)) throw refusal(`The name ${name} has a sign in it, so search for its value alone.`);
  if (!value && !isQuoted) return [name];
  const isComparison = /^[<>]/.test(sign);
  if (isQuoted) return [name + sign + (isComparison ? `"${value}"` : value)];
  const narrowed = value.normalize("NFKC");
  if (sign === "=" && kinds.join() === "time") return timeConditions(name, narrowed);
  const isAmount = isComparison ? kinds.includes("number") : kinds.join() === "number" && /^!?=$/.test(sign);
  return [name + sign + (isAmount ? plainNumber(narrowed) : isComparison ? narrowed : value)];
}

/** Returns the parameters of a search, or throws why these terms make none. */
export function parametersOf(terms, attributes) {
  const free = terms.filter((term) => !term.name && term.value);
  if (free.length > 1) {
    throw refusal(`Only one value can stand without an attribute's name, and here are ${and(free.map(spell))}.`);
  }
  const kindsOf = (term) => attributes.find(({ name }) => name === term.name).kinds;
  const where = terms.filter((term) => term.name).flatMap((term) => conditions(term, kindsOf(term)));
  return { q: free[0]?.value, where, ignore_case: true };
}

/** Returns what was meant as an attribute's name, where a term looks like a condition on one that does not exist. */
export const unknownName = (terms) =>
  terms
    .map((term) => !term.name && !term.isQuoted && narrow(term.value).match(/^(.+?)\s*[!^~]?[=<>:≥≤≠]/)?.[1])
    .find(Boolean);
