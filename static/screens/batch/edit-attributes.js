// Editing the attributes of a batch or of files, beside colleagues who do the same.

import { change, clashOver } from "../../core/changes.js";
import { count, valueText } from "../../core/format.js";
import { html } from "../../core/ui.js";
import { AttributeEditor, editedAttributes } from "../../parts/attributes.js";
import { act } from "../../parts/dialog.js";

const valueOf = (attributes, name) => (Object.hasOwn(attributes, name) ? attributes[name] : null);
const isSame = (left, right) => JSON.stringify(left) === JSON.stringify(right);
const told = (value) => (value === null ? "nothing" : `“${valueText(value)}”`);

/** Returns the attributes that all of them have, with one value. */
function shared([first, ...others]) {
  const isCommon = ([name, value]) => others.every((other) => isSame(valueOf(other, name), value));
  return Object.fromEntries(Object.entries(first).filter(isCommon));
}

/** Edits those of `files`, or without them the batch's own. */
export function editAttributes(batch, files, policy) {
  const setsIn = (state) => {
    const byName = new Map(state.files.map((file) => [file.name, file.attributes]));
    return files ? files.map((file) => byName.get(file.name) ?? {}) : [state.attributes];
  };
  const before = shared(setsIn(batch));
  let seen = batch;
  const submit = async (values) => {
    const attributes = editedAttributes(values, before);
    const json = files
      ? { files: Object.fromEntries(files.map((file) => [file.name, { attributes }])) }
      : { attributes };
    const clash = (current) => {
      const earlier = setsIn(seen);
      const clashes = setsIn(current).flatMap((theirs, position) =>
        Object.entries(attributes)
          .filter(
            ([name, mine]) =>
              ![valueOf(earlier[position], name), mine].some((known) => isSame(known, valueOf(theirs, name))),
          )
          .map(
            ([name, mine]) =>
              `Someone has meanwhile set ${name} to ${told(valueOf(theirs, name))}, and you have ${told(mine)}.`,
          ),
      );
      const touched = files && clashOver(seen.files.filter((file) => Object.hasOwn(json.files, file.name)))(current);
      return touched || [...new Set(clashes)].slice(0, 5).join(" ");
    };
    try {
      return await change(seen, json, clash);
    } catch (error) {
      // Now that they have seen the other's values, saving again replaces those.
      seen = error.current ?? seen;
      throw Object.assign(error, error.current && { confirm: "Save mine anyway" });
    }
  };
  const body = html`
    ${files?.length > 1 && html`<p>These are the attributes that all of them share. Their others stay as they are.</p>`}
    <${AttributeEditor} of=${before} offered=${Object.keys(policy?.attributes ?? {})} />`;
  const subject = !files ? batch.batch : files.length > 1 ? count(files.length, "file") : files[0].name;
  return act({ title: `Attributes of ${subject}`, body, confirm: "Save", submit });
}
