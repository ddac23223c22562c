// Signs in through the identity provider, or trades a token for the session cookie. The token itself is not kept.

import { get, query } from "../core/api.js";
import { useLoad } from "../core/loading.js";
import { signIn } from "../core/session.js";
import { html, useLayoutEffect, useRef, useState } from "../core/ui.js";
import { Field, Form, Loaded } from "../parts/controls.js";

/** The server takes an address of up to 2,000 bytes, in which a backslash must be escaped. */
function providerLink() {
  const here = `/${location.hash.replaceAll("\\", "%5C")}`;
  return `/v1/session/login${query({ return_to: here.length <= 2000 ? here : "/" })}`;
}

function Methods({ provider, ended }) {
  const [error, setError] = useState(null);
  const card = useRef(null);
  useLayoutEffect(() => card.current.querySelector("a, input").focus(), []);
  const why = { expired: "Your session has ended. Sign in to go on.", "signed out": "You are signed out." }[ended];
  const throughProvider = html`
    <a class="button solid" href=${providerLink()}>Sign in with your organisation</a>
    <p class="quiet">Or, if you were given a token:</p>`;
  return html`
    <div class="card sign-in" ref=${card}>
      <h1>Sign in</h1>
      ${why && html`<p class="banner" role="status">${why}</p>`}
      ${provider && throughProvider}
      <${Form} class="stack" onValues=${({ token }) => signIn(token).catch(setError)}>
        <${Field} label="Token" name="token" type="password" required autocomplete="current-password" />
        ${error && html`<p class="error" role="alert">${error.message}</p>`}
        <button class=${provider ? "" : "solid"}>${provider ? "Use the token" : "Sign in"}</button>
      <//>
      ${!provider && html`<p class="quiet">The first token is in admin.token, in the server's data directory.</p>`}
    </div>`;
}

export function SignIn({ ended }) {
  const methods = useLoad((signal) => get("/v1/session/methods", signal));
  return html`
    <${Loaded} from=${methods}>${({ provider }) => html`<${Methods} provider=${provider} ended=${ended} />`}<//>`;
}

export function NoRole({ name, groups }) {
  const advice = groups.length
    ? "Ask an administrator to give a role to one of your groups:"
    : "Your organisation has named no group for you. Ask an administrator to add you to one, and sign in again.";
  return html`
    <div class="card sign-in">
      <h1>You have no role here</h1>
      <p>You are signed in as ${name}. ${advice}</p>
      ${groups.length > 0 && html`<ul>${groups.map((group) => html`<li>${group}</li>`)}</ul>`}
    </div>`;
}
