// Who is signed in, what they may do, and whether the server answers.

import { get, lastProblem, send } from "./api.js";
import { refresh } from "./loading.js";
import { Shared } from "./ui.js";

const PROBE_MILLISECONDS = 2000;

/** `caller` is undefined until the server has said, and null for nobody. `ended` says why someone was signed out. */
export const session = new Shared({});
export const isOffline = new Shared(false);

const otherTabs = new BroadcastChannel("session");
let checking = null;
let waiting = null;

function end(why) {
  if (session.value.caller !== null) session.set({ caller: null, ended: session.value.caller && why });
}

/** A person's roles can change while they are signed in, and another tab can sign in as someone else. */
export function checkSession() {
  const keep = (caller) => JSON.stringify(caller) === JSON.stringify(session.value.caller) || session.set({ caller });
  const fail = (error) => session.value.caller === undefined && session.set({ error });
  checking ??= get("/v1/session")
    .then(keep, fail)
    .finally(() => (checking = null));
  return checking;
}

export async function signIn(token) {
  const headers = { Authorization: `Bearer ${token.trim().replace(/[^!-~]/g, "?")}` };
  session.set({ caller: await send("POST", "/v1/session", { headers }) });
}

export async function signOut() {
  await send("DELETE", "/v1/session");
  otherTabs.postMessage("signed out");
  end("signed out");
}

/** A probe needs no session, so it does not keep an idle one alive. */
async function waitForServer() {
  isOffline.set(true);
  do await new Promise((resolve) => setTimeout(resolve, PROBE_MILLISECONDS));
  while (!(await fetch("/healthz").catch(() => null))?.ok);
  isOffline.set(false);
  await checkSession();
  refresh();
}

export const whenOnline = () => Promise.resolve(waiting);

lastProblem.watch(({ status }) => {
  if (status === 401) end("expired");
  if (status === 0 && !isOffline.value) waiting = waitForServer();
});
otherTabs.onmessage = () => end("signed out");
document.addEventListener("visibilitychange", () => document.hidden || checkSession());
addEventListener("pageshow", checkSession);

/** Returns a text that differs between any two callers, or nothing for nobody. */
export function whoIsSignedIn() {
  const { caller } = session.value;
  return caller && JSON.stringify([caller.name, caller.person]);
}

const INCLUDED_IN = { append: "write", annotate: "write" };

function has(right, covers) {
  const { caller } = session.value;
  const includes = (held) => [right, "admin", INCLUDED_IN[right]].includes(held);
  return (caller?.roles ?? [caller]).some((role) => role?.collections.some(covers) && role.rights.some(includes));
}

export const can = (right, collection) => has(right, (scope) => scope === "*" || scope === collection);
export const canEverywhere = (right) => can(right, "*");
export const canSomewhere = (right) => has(right, () => true);
