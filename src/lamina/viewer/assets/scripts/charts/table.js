// A table of text. A row may carry a label's colour, or lead to a case. A bull's-eye may stand in
// place of the rows.

import { bullsEye } from "lamina/charts/bulls_eye.js";
import { html, swatch } from "lamina/dom.js";

export function tableSection({ title, columns, rows, note, bulls_eye }, labels, open) {
  const plot = bulls_eye && bullsEye(bulls_eye);
  const line = ({ cells: [first, ...rest], label, case: name }) => {
    const link = { class: "link", onclick: () => open(name) };
    const head = [swatch(labels.get(label)), name === null ? first : html("button", link, first)];
    return html("tr", {}, html("th", {}, head), rest.map((text) => html("td", {}, text)));
  };
  const head = html("thead", {}, html("tr", {}, columns.map((text) => html("th", {}, text))));
  return html(
    "section",
    {},
    html("h3", {}, title, plot?.choice),
    plot?.figure,
    rows.length > 0 && html("table", {}, head, html("tbody", {}, rows.map(line))),
    note ? html("p", { class: "quiet" }, note) : null,
  );
}
