// Preact with templates. What a template is given only ever becomes text, so no name or attribute can be markup.

import { useLayoutEffect, useState } from "../vendor/hooks.js";
import htm from "../vendor/htm.js";
import { h } from "../vendor/preact.js";

export { useEffect, useLayoutEffect, useMemo, useRef, useState } from "../vendor/hooks.js";
export { render } from "../vendor/preact.js";

export const html = htm.bind(h);

/** A value that several parts of the page show. */
export class Shared {
  #listeners = new Set();

  constructor(value) {
    this.value = value;
  }

  set(value) {
    this.value = value;
    for (const listener of [...this.#listeners]) listener(value);
  }

  get isWatched() {
    return this.#listeners.size > 0;
  }

  /** Returns the function that ends it. */
  watch(listener) {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }
}

export function useShared(shared) {
  const [, redraw] = useState(null);
  useLayoutEffect(() => shared.watch(() => redraw({})), [shared]);
  return shared.value;
}

/** Listens on the window for as long as the component is shown. */
export function useWindowEvents(types, listener) {
  useLayoutEffect(() => {
    const listening = new AbortController();
    for (const type of types) addEventListener(type, listener, { signal: listening.signal });
    return () => listening.abort();
  });
}

let lastId = 0;

/** Preact's own would repeat between the screen and a dialog, which are drawn apart. */
export const useId = () => useState(() => `id-${++lastId}`)[0];
