// Questions, one at a time, over the screen.

import { refresh } from "../core/loading.js";
import { Shared, html, render, useLayoutEffect, useRef, useShared, useState } from "../core/ui.js";
import { Form } from "./controls.js";
import { notify } from "./notices.js";

function Question({ title, body, confirm, submit, isDangerous, dialog, onAnswer }) {
  const [state, setState] = useState({});
  const running = useRef(false);
  // An answer that is on its way cannot be taken back.
  useLayoutEffect(() => dialog.addEventListener("cancel", (event) => running.current && event.preventDefault()), []);
  const onValues = async (values) => {
    if (running.current) return;
    running.current = true;
    setState({ isBusy: true });
    try {
      onAnswer((await submit?.(values)) ?? true);
      dialog.close();
    } catch (error) {
      running.current = false;
      setState({ error });
      if (error.current) refresh();
    }
  };
  const close = () => running.current || dialog.close();
  return html`
    <${Form} onValues=${onValues}>
      <h2>${title}</h2>
      ${typeof body === "string" ? html`<p>${body}</p>` : body}
      ${state.error && html`<p class="error" role="alert">${state.error.message}</p>`}
      <footer>
        ${submit && html`<button type="button" aria-disabled=${state.isBusy} onClick=${close}>Cancel</button>`}
        <button class=${isDangerous ? "solid danger" : "solid"} aria-disabled=${state.isBusy}>
          ${state.isBusy ? "Working…" : (state.error?.confirm ?? confirm)}
        </button>
      </footer>
    <//>`;
}

/**
 * Resolves to what `submit` returns for the form's values, or to null if it is cancelled. If `submit` fails, the form
 * stays as it was filled in, and the error's `confirm` can rename its button.
 */
export function ask(question) {
  const dialog = Object.assign(document.createElement("dialog"), { className: "question", ariaLabel: question.title });
  // The second half of a double click lands on whatever has just opened under the pointer.
  let isFirstClick = true;
  const onClick = (event) => {
    if (isFirstClick && event.detail > 1) {
      event.preventDefault();
      event.stopPropagation();
    }
    isFirstClick = false;
  };
  dialog.addEventListener("click", onClick, { capture: true });
  let answer = null;
  render(html`<${Question} ...${question} dialog=${dialog} onAnswer=${(value) => (answer = value)} />`, dialog);
  document.body.appendChild(dialog).showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      render(null, dialog);
      dialog.remove();
      resolve(answer);
    };
  });
}

/** Asks, and after a yes loads the screen again. `done` is what to say then, or makes it from the answer. */
export async function act({ done, ...question }) {
  const answer = await ask(question);
  if (answer === null) return null;
  refresh();
  if (done) notify(typeof done === "function" ? done(answer) : done);
  return answer;
}

function Surveyed({ facts, describe }) {
  return describe(useShared(facts));
}

/**
 * Asks about something that cannot be undone. `survey` loads the facts that `describe` shows. If they are no longer so
 * at the yes, it shows the new ones and asks again.
 */
export async function actOnFacts({ survey, describe, submit, ...question }) {
  const facts = new Shared(await survey());
  const checked = async (values) => {
    const now = await survey();
    if (JSON.stringify(now) === JSON.stringify(facts.value)) {
      try {
        return (await submit(now, values)) ?? now;
      } catch (error) {
        if (error.status !== 412) throw error;
      }
    }
    facts.set(await survey());
    throw new Error("Something has changed meanwhile, so nothing was done. The text above is how it is now.");
  };
  const body = html`<${Surveyed} facts=${facts} describe=${describe} />`;
  return act({ isDangerous: true, ...question, body, submit: checked });
}

export const tell = (title, body) => ask({ title, body, confirm: "Done" });

export function closeQuestions() {
  for (const dialog of document.querySelectorAll("dialog.question")) dialog.close();
}
