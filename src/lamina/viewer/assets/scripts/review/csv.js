// Saving the decisions as review.csv. The report gives every cell but the reviewer's own.

import { $, html } from "lamina/dom.js";

/** As `as_cell` in files.py: an apostrophe stops a spreadsheet from running text as a formula. */
function cell(value, formula) {
  if (typeof value !== "string") return String(value ?? "");
  const text = formula.test(value) ? `'${value}` : value;
  return /[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

/** Only an accepted mask is its own label. Any other must be corrected before it is trained on. */
function row({ name, form }, { decision, note }) {
  if (!decision && !note) return form.earlier_row && new Map(Object.entries(form.earlier_row));
  const label = decision === "accepted" ? form.accepted_label : form.correction;
  return new Map([...Object.entries({ case: name, decision, note, label }), ...form.cells]);
}

export function offerCsv(report, store) {
  const formula = new RegExp(`^(?:${report.formula})`);
  const isReviewed = (item) => store.get(item).decision || store.get(item).note;
  $("save").onclick = () => {
    const rows = report.cases.map((item) => row(item, store.get(item))).filter(Boolean);
    const columns = [...new Set(rows.flatMap((cells) => [...cells.keys()]))];
    const lines = [columns, ...rows.map((cells) => columns.map((column) => cells.get(column)))];
    const text = lines.map((line) => `${line.map((value) => cell(value, formula))}\r\n`).join("");
    // Without the byte-order mark, Excel misreads accented names.
    const href = URL.createObjectURL(new Blob(["\ufeff", text], { type: "text/csv" }));
    html("a", { href, download: "review.csv" }).click();
  };
  const enable = () => ($("save").disabled = !report.cases.some(isReviewed));
  store.addEventListener("change", enable);
  enable();
}
