// Reads the search box as people type in it: `P-1881`, `Policy: "P-1881"; amount ≥ 100`, or the same in full width.

import { fold } from "../../core/format.js";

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
    return { value: this.typed.slice(start, this.position).replace(/[\s,，]+$/, "") };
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

function condition({ name, sign, value, isQuoted }) {
  if (!value && !isQuoted) return name;
  if (!/^[<>]/.test(sign)) return name + sign + value;
  return name + sign + (isQuoted ? `"${value}"` : value.normalize("NFKC"));
}

/** Returns the parameters of a search, or throws why these terms make none. */
export function parametersOf(terms) {
  const free = terms.filter((term) => !term.name && term.value);
  if (free.length > 1) {
    const message = `Only one value can stand without an attribute's name, and here are ${free.map(spell).join(" and ")}.`;
    throw Object.assign(new Error(message), { status: 400 });
  }
  return { q: free[0]?.value, where: terms.filter((term) => term.name).map(condition), ignore_case: true };
}

/** Returns what was meant as an attribute's name, where a term looks like a condition on one that does not exist. */
export const unknownName = (terms) =>
  terms
    .map((term) => !term.name && !term.isQuoted && narrow(term.value).match(/^(.+?)\s*[!^~]?[=<>:≥≤≠]/)?.[1])
    .find(Boolean);
