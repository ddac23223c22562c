// The frame around every screen: who is signed in, where they are, and the screen that the URL names.

import { forgetPlaces, link, route } from "./core/routes.js";
import { checkSession, isOffline, session, signOut, whoIsSignedIn } from "./core/session.js";
import { html, render, useLayoutEffect, useRef, useShared } from "./core/ui.js";
import { Button, Failure, Loading } from "./parts/controls.js";
import { closeQuestions } from "./parts/dialog.js";
import { Notices, clearNotices } from "./parts/notices.js";
import { BatchScreen } from "./screens/batch/index.js";
import { CollectionScreen } from "./screens/collection.js";
import { HomeScreen } from "./screens/home.js";
import { NoRole, SignIn } from "./screens/sign-in.js";

/** The last search of each collection, which its name in the bar leads back to. */
const lastSearches = new Map();

function Bar({ caller, collection, batch }) {
  const toCollection = (batch && lastSearches.get(collection)) || link({ collection });
  return html`
    <header id="bar">
      <nav aria-label="Place">
        <a href=${link()} class="brand" aria-label="batchvault">
          <img src="/static/icon.svg" alt="" /><span>batchvault</span>
        </a>
        ${caller && collection && html`<a href=${toCollection}>${collection}</a>`}
        ${caller && batch && html`<a href=${link({ collection, batch })}>${batch}</a>`}
      </nav>
      <a href="/docs/">API</a>
      ${caller && html`<span class="who">${caller.name}</span><${Button} onClick=${signOut}>Sign out<//>`}
    </header>`;
}

function Screen({ caller, ended, error, at }) {
  if (error) return html`<${Failure} error=${error} retry=${checkSession} />`;
  if (caller === undefined) return html`<${Loading} />`;
  if (caller === null) return html`<${SignIn} ended=${ended} />`;
  if (caller.roles?.length === 0) return html`<${NoRole} ...${caller} />`;
  const screen = at.batch ? BatchScreen : at.collection ? CollectionScreen : HomeScreen;
  return html`<${screen} key="${at.place.id} ${whoIsSignedIn()}" ...${at} />`;
}

function App() {
  const state = useShared(session);
  const at = useShared(route);
  const main = useRef(null);
  useLayoutEffect(() => {
    document.title = [...(state.caller ? [at.batch, at.collection] : []), "batchvault"].filter(Boolean).join(" · ");
    if (!at.batch && !at.parameters.has("tab")) lastSearches.set(at.collection, location.hash);
    if (state.caller?.person) checkSession();
    closeQuestions();
    scrollTo(0, 0);
    if (!main.current.contains(document.activeElement)) main.current.focus({ preventScroll: true });
  }, [at.place, whoIsSignedIn()]);
  const offline = html`
    <p class="banner offline" role="alert">The server cannot be reached. This page carries on when it can.</p>`;
  return html`
    <${Bar} ...${at} caller=${state.caller} />
    ${useShared(isOffline) && offline}
    <main ref=${main} tabindex="-1"><${Screen} ...${state} at=${at} /></main>
    <${Notices} />`;
}

let signedIn = null;
session.watch(({ caller, ended }) => {
  const identity = whoIsSignedIn();
  const isOther = identity && signedIn && identity !== signedIn;
  if (!caller || isOther) {
    forgetPlaces();
    lastSearches.clear();
  }
  // An upload outlasts an expired session, so that it can go on after signing in again.
  if (ended || isOther) clearNotices({ keepsUploads: ended === "expired" });
  signedIn = identity ?? signedIn;
});
// A file that misses its target would otherwise replace the page.
for (const type of ["dragover", "drop"]) addEventListener(type, (event) => event.preventDefault());

render(html`<${App} />`, document.getElementById("app"));
checkSession();
