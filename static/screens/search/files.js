// A collection's current files, by name, type and annotation.

import { count, size, time } from "../../core/format.js";
import { usePages } from "../../core/loading.js";
import { link, useReturn } from "../../core/routes.js";
import { html } from "../../core/ui.js";
import { Empty, Field, Toolbar } from "../../parts/controls.js";
import { LongTable } from "../../parts/lists.js";
import { PassedOver, SearchForm, withSearch } from "./form.js";

const TYPES = [
  ["", "Any"],
  ["image/", "Pictures"],
  ["video/", "Videos"],
  ["application/pdf", "PDFs"],
];

/** Words alone look in the text that the example's OCR hook stores. */
const annotationCondition = (text) => (!text || /^[\w-]+\.\S+\s*[!<>^~]?[=<>]/.test(text) ? text : `ocr.text~=${text}`);

export const FileSearch = withSearch(({ search, collection, place }) => {
  const { name, type, annotation } = search.values;
  const pattern = name && (name.includes("*") ? name : `*${name}*`);
  const filter = { name: pattern, type, annotation: annotationCondition(annotation), order: "newest" };
  const list = usePages(() => search.pages("files", filter), "files", place);
  useReturn(list.isStarted);
  const open = (file, position) =>
    html`
      <a href=${link({ collection, batch: file.batch }, { file: file.name })} data-position=${position}
        title=${file.name}>${file.name}</a>`;
  const columns = [
    { label: "File", kind: "main", cell: open },
    { label: "Batch", cell: ({ batch }) => html`<a href=${link({ collection, batch })}>${batch}</a>` },
    { label: "Modified", kind: "when", cell: (file) => time(file.modified_at) },
    { label: "Size", kind: "figure", cell: (file) => size(file.size) },
  ];
  return html`
    <${SearchForm} search=${search} label="In the batches">
      <div class="wide">
        <${Field} label="File name" name="name" type="search" value=${name} isFirst placeholder="invoice, or *.tif" />
      </div>
      <${Field} label="Type" name="type" options=${TYPES} value=${type} />
      <div class="wide">
        <${Field} label="Annotation" name="annotation" type="search" value=${annotation}
          placeholder="Scanned words, or faces.count>0" />
      </div>
      <hr />
    <//>
    <${PassedOver} incomparable=${list.incomparable} />
    ${
      list.items.length > 0 &&
      html`<${Toolbar} text="${count(list.items.length, "file")}${list.isDone ? "" : " so far"}" />`
    }
    <${LongTable} label="Files" columns=${columns} list=${list} keyOf=${(file) => `${file.batch}\n${file.name}`}>
      <${Empty} title="No file matches">Only the files of current versions are searched.<//>
    <//>`;
});
