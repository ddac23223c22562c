// Calls to the server.

import { Shared } from "./ui.js";

/** The session's cookie counts for a write only together with this. */
export const PAGE_HEADERS = { "X-Requested-With": "batchvault" };

/** It is set by each failure, so that the page can react to an ended session or a lost network. */
export const lastProblem = new Shared(null);

export const collectionPath = (collection) => `/v1/collections/${encodeURIComponent(collection)}`;
export const batchPath = ({ collection, batch }) =>
  `${collectionPath(collection)}/batches/${encodeURIComponent(batch)}`;

/** `route` is what stands before the name, such as `files` or `thumbnails`. */
export function filePath(batch, route, name, parameters = {}) {
  const parts = name.split("/");
  // The browser would take such a part as a step along the URL.
  if (parts.some((part) => [".", ".."].includes(part))) throw new Error("A file's name has no part that is . or ..");
  return `${batchPath(batch)}/${route}/${parts.map(encodeURIComponent).join("/")}${query(parameters)}`;
}

/** Leaves out empty values, and repeats a key for each value of a list. */
export function query(parameters) {
  const pairs = Object.entries(parameters).flatMap(([key, value]) => [value].flat().map((one) => [key, one]));
  const text = new URLSearchParams(pairs.filter(([, value]) => value)).toString();
  return text && `?${text}`;
}

/** Its `status` is 0 where there was no answer. */
export function problem(status, text = "") {
  const { code, detail } = text.startsWith('{"type"') ? JSON.parse(text) : {};
  const unexplained = status ? `the server answered ${status}` : "the server cannot be reached";
  const cause = detail?.replace(/^the query is not valid: [\w[\]]+: /, "").replace(/ at line \d+ column \d+$/, "");
  const sentence = `${(cause ?? unexplained).replace(/^./, (first) => first.toUpperCase())}.`;
  lastProblem.set(Object.assign(new Error(sentence), { status, code }));
  return lastProblem.value;
}

/** A JSON number as it was written. A JavaScript number would lose the 0 of 1250.50, and an account's last digits. */
export class Exact {
  constructor(text) {
    this.text = text;
  }

  valueOf() {
    return Number(this.text);
  }

  toJSON() {
    return JSON.rawJSON(this.text);
  }
}

function keepDigits(_key, value, context) {
  return typeof value === "number" && String(value) !== context.source ? new Exact(context.source) : value;
}

export const parseExactly = (text) => JSON.parse(text, keepDigits);

/** Visiting every value takes a while in a large batch, and most have no such number. */
const parse = (text) => (/[:,[](-?\d+[.eE]|-?\d{16}|-0)/.test(text) ? parseExactly(text) : JSON.parse(text));

function unreachable(error) {
  throw error.name === "AbortError" ? error : problem(0);
}

export async function request(method, path, { json, headers, signal } = {}) {
  const options = { method, signal, body: json && JSON.stringify(json), headers: { ...PAGE_HEADERS, ...headers } };
  const response = await fetch(path, options).catch(unreachable);
  if (!response.ok) throw problem(response.status, await response.text().catch(unreachable));
  return response;
}

/** Returns the answer's JSON, if it has any. */
export async function send(method, path, options) {
  const text = await (await request(method, path, options)).text().catch(unreachable);
  return text ? parse(text) : null;
}

export const get = (path, signal) => send("GET", path, { signal });
export const getBlob = async (path, json) => (await request("POST", path, { json })).blob().catch(unreachable);

/** Returns a live batch without its files. */
export const headOf = async (batch, signal) => ({ ...(await get(`${batchPath(batch)}?limit=1`, signal)), files: null });
export const trashSeconds = async (collection) => (await get(collectionPath(collection))).trash_seconds;

/** Turns a 404 into null. */
export const unlessMissing = (error) => (error.status === 404 ? null : Promise.reject(error));
export const atVersion = (version) => ({ "If-Match": `"${version}"` });

/** Yields a list's pages. The first is short, to show soon. A page can be empty and still have more after it. */
export async function* pages(path, parameters = {}, signal = undefined) {
  let page;
  do {
    page = await get(path + query({ limit: page ? 1000 : 100, ...parameters, cursor: page?.next_cursor }), signal);
    yield page;
  } while (page.next_cursor);
}

export async function getAll(path, parameters, signal) {
  const items = [];
  for await (const page of pages(path, { limit: 1000, ...parameters }, signal)) items.push(...page.items);
  return items;
}

/** Returns those in which the session has any right. */
export const collectionNames = async () => (await getAll("/v1/session/collections")).map((item) => item.collection);

/** Repeats a write that goes on from a cursor, and returns all its answers. */
export async function sendToEnd(method, path, parameters, json) {
  const answers = [];
  do {
    answers.push(await send(method, path + query({ ...parameters, cursor: answers.at(-1)?.next_cursor }), { json }));
  } while (answers.at(-1).next_cursor);
  return answers;
}
