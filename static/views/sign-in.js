// Trades a token for the session cookie. The token itself is not kept.

import { send } from "../api.js";
import { field, h } from "../dom.js";

export function signInView(onSignedIn) {
  const token = h("input", { type: "password", required: true, autofocus: true, autocomplete: "current-password" });
  const problem = h("p", { class: "error", role: "alert" });
  const onsubmit = async (event) => {
    event.preventDefault();
    try {
      await send("POST", "/v1/session", {
        headers: { Authorization: `Bearer ${token.value.trim().replace(/[^!-~]/g, "?")}` },
      });
      onSignedIn();
    } catch (error) {
      problem.textContent = error.message;
    }
  };
  const advice = h("p", { class: "quiet" }, "The first token is in admin.token, in the server's data directory.");
  const submit = h("button", { class: "solid" }, "Sign in");
  return h(
    "form",
    { class: "card sign-in", onsubmit },
    h("h1", {}, "Sign in"),
    field("Token", token),
    problem,
    submit,
    advice,
  );
}
