// Every screen has a URL, #/COLLECTION/BATCH?parameters, and every visit to one has a place that Back returns to.

import { query } from "./api.js";
import { Shared, useLayoutEffect } from "./ui.js";

const KEPT_PLACES = 20;
/** Opening a file or turning a page stays in the same place. */
const VIEWER_PARAMETERS = ["file", "page"];

export function link({ collection, batch } = {}, parameters = {}) {
  return `#/${[collection, batch].filter(Boolean).map(encodeURIComponent).join("/")}${query(parameters)}`;
}

const places = new Map();

function placeFor(address, current) {
  const isWithin = current?.address === address && !history.state;
  const id = history.state?.place ?? (isWithin ? current.id : Math.random());
  if (!history.state) history.replaceState({ place: id, isAbove: isWithin }, "");
  const place = places.get(id) ?? { id, address, scroll: 0, focus: null, kept: new Map() };
  places.delete(id);
  places.set(id, place);
  if (places.size > KEPT_PLACES) places.delete(places.keys().next().value);
  return place;
}

function read(current) {
  const [, path, search] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  const decode = (part) => new URLSearchParams(`_=${part.replaceAll("+", "%2B").replaceAll("&", "%26")}`).get("_");
  const [collection, batch] = path.split("/").map(decode);
  const parameters = new URLSearchParams(search);
  const address = JSON.stringify([path, [...parameters].filter(([key]) => !VIEWER_PARAMETERS.includes(key))]);
  return { collection, batch, parameters, place: placeFor(address, current) };
}

export const route = new Shared(read());

function arrive() {
  const left = route.value.place;
  const next = read(left);
  if (next.place !== left) {
    Object.assign(left, { scroll: scrollY, focus: document.activeElement?.getAttribute("href") });
  }
  route.set(next);
}

history.scrollRestoration = "manual";
addEventListener("popstate", arrive);

/** Begins a new visit, even where the URL is the same. */
export function go(hash) {
  history[hash === location.hash ? "replaceState" : "pushState"]({ place: Math.random() }, "", hash);
  arrive();
}

/** Moves within the place, and leaves no step for Back. */
export function replace(hash) {
  history.replaceState(history.state, "", hash);
  arrive();
}

/** Leaves a file as Back would, if it was opened from its gallery. */
export const closeViewer = (hash) => (history.state.isAbove ? history.back() : replace(hash));

/** Forgets what the places have loaded. */
export function forgetPlaces() {
  for (const place of places.values()) place.kept.clear();
}

/** Returns to the scroll position and the focus of the last visit, once what was there is there again. */
export function useReturn(isReady) {
  const { scroll, focus } = route.value.place;
  useLayoutEffect(() => {
    if (!isReady || (!scroll && !focus)) return;
    let frames = 0;
    // A long list takes its height, and then draws the rows at that position, a frame later each.
    const step = () => {
      scrollTo(0, scroll);
      const target = focus && document.querySelector(`main a[href="${CSS.escape(focus)}"]`);
      target?.focus({ preventScroll: true });
      if ((scrollY < scroll - 1 || (focus && !target)) && ++frames < 10) pending = requestAnimationFrame(step);
    };
    let pending = requestAnimationFrame(step);
    return () => cancelAnimationFrame(pending);
  }, [isReady]);
}
