// Calls to the server. The session cookie counts for a write only together with this header.

export const PAGE_HEADERS = { "X-Requested-With": "batchvault" };

export const collectionPath = (collection) => `/v1/collections/${encodeURIComponent(collection)}`;
export const batchPath = ({ collection, batch }) =>
  `${collectionPath(collection)}/batches/${encodeURIComponent(batch)}`;

/** `route` is `files` or `thumbnails`. */
export function filePath(batch, route, name, parameters = {}) {
  const path = name.split("/").map(encodeURIComponent).join("/");
  return `${batchPath(batch)}/${route}/${path}${query({ version: batch.version, ...parameters })}`;
}

/** Leaves out empty values, and repeats a key for each value of a list. */
export function query(parameters) {
  const pairs = Object.entries(parameters).flatMap(([key, value]) => [value].flat().map((one) => [key, one]));
  const text = new URLSearchParams(pairs.filter(([, value]) => value)).toString();
  return text && `?${text}`;
}

export function problem(status, text) {
  if (status === 401) dispatchEvent(new Event("unauthenticated"));
  let detail = status ? `The server answered ${status}.` : "The server cannot be reached.";
  if (text.startsWith("{")) detail = `${JSON.parse(text).detail.replace(/^./, (first) => first.toUpperCase())}.`;
  return Object.assign(new Error(detail), { status });
}

export async function send(method, path, { body, headers, signal } = {}) {
  const options = { method, body, signal, headers: { ...PAGE_HEADERS, ...headers } };
  const response = await fetch(path, options).catch(() => Promise.reject(problem(0, "")));
  if (!response.ok) throw problem(response.status, await response.text());
  return response;
}

// A 20-digit account number does not fit a JavaScript number, so it keeps its text.
function keepDigits(_key, value, context) {
  const isLong = typeof value === "number" && context?.source.length > 15;
  return isLong ? JSON.rawJSON(context.source) : value;
}

export async function get(path, signal) {
  const text = await (await send("GET", path, { signal })).text();
  return JSON.parse(text, /[:,[]-?[\d.]{16}/.test(text) ? keepDigits : undefined);
}

/** It applies only if the batch is still at `version`. */
export function change(batch, document, version) {
  const body = typeof document === "string" ? document : JSON.stringify(document);
  return send("PATCH", batchPath(batch), { body, headers: version && { "If-Match": `"${version}"` } });
}
