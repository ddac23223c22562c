// Every view has a URL: #/COLLECTION/BATCH?parameters.

import { query } from "./api.js";

export function link({ collection, batch } = {}, parameters = {}) {
  return `#/${[collection, batch].filter(Boolean).map(encodeURIComponent).join("/")}${query(parameters)}`;
}

export function currentRoute() {
  const [, path, search] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  const [collection, batch] = path
    .split("/")
    .map((part) => new URLSearchParams(`_=${part.replaceAll("+", "%2B")}`).get("_"));
  return { collection, batch, parameters: new URLSearchParams(search) };
}

/** Draws the view again even if the URL is the same. */
export function go(hash = location.hash) {
  if (hash !== location.hash) history.pushState(null, "", hash);
  dispatchEvent(new Event("refresh"));
}
