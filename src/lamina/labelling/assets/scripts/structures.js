// The dialog in which structures are named, added, put in order and removed.

import { $, html, showMessages, swatch } from "lamina/dom.js";
import { ask } from "lamina/label/connection.js";
import { confirmed } from "lamina/label/messages.js";

export function wireStructures({ structures, modality, structures_fixed: isFixed }, cases, outbox) {
  const named = structures.filter((structure) => structure.named);
  const isBegun = () => cases.queue.items.some((item) => item.has_mask);
  const focus = (row) => row.querySelector("input").focus();

  function addRow({ value = null, name = "", layer = $("modality").value === "oct", colour } = {}) {
    const text = html("input", { type: "text", maxlength: 100, "aria-label": "Name" });
    const box = html("input", { type: "checkbox" });
    const title = "Layers keep their order from top to bottom, and get the Boundary tool";
    const button = (sign, words, onclick) =>
      html("button", { type: "button", title: words, "aria-label": words, onclick }, sign);
    const row = html(
      "li",
      {},
      swatch({ colour: colour ?? [90, 98, 120] }),
      text,
      html("label", { title }, box, " layer"),
      button("↑", "Move up", () => row.previousElementSibling?.before(row)),
      button("↓", "Move down", () => row.nextElementSibling?.after(row)),
      button("✕", "Remove", () => row.remove()),
    );
    [text.value, box.checked] = [name, layer];
    row.read = () => ({ value, name: text.value.trim(), layer: box.checked });
    text.onkeydown = (event) => {
      if (event.key !== "Enter" || !text.value.trim()) return;
      event.preventDefault();
      focus(row.nextElementSibling ?? addRow({ layer: box.checked }));
    };
    $("names").append(row);
    $("late-name").hidden = value !== null || !isBegun();
    return row;
  }

  function show() {
    $("names").replaceChildren();
    $("naming-fault").hidden = true;
    $("modality").value = modality ?? "";
    for (const structure of named) addRow(structure);
    if (!structures.length) addRow().querySelector("input").placeholder = "Such as: left kidney";
    $("cancel-names").hidden = !structures.length;
    $("naming").showModal();
    if ($("names").firstChild) focus($("names").firstChild);
  }

  async function save() {
    const rows = [...$("names").children].map((row) => row.read());
    if (rows.some(({ value, name }) => value !== null && !name)) {
      throw new Error("A structure has no name. Give it one, or remove it with ✕.");
    }
    const wanted = rows.filter(({ name }) => name);
    if (!wanted.length) throw new Error("Name at least one structure.");
    const gone = named.filter(({ value }) => !wanted.some((own) => own.value === value));
    if (gone.length && isBegun()) {
      const title = `Remove ${gone.map(({ name }) => name).join(", ")}?`;
      const words = ["What you drew of it is erased from every mask. Earlier versions are kept."];
      if (!(await confirmed(title, words, "Remove"))) return;
    }
    await outbox.flushed();
    const remove = gone.map(({ value }) => value);
    await ask("name", { structures: wanted, modality: $("modality").value || null, remove });
    location.reload();
  }

  $("naming-form").onsubmit = (event) => {
    event.preventDefault();
    save().catch((error) => showMessages($("naming-fault"), [error.message]));
  };
  $("naming").onclose = () => structures.length || $("naming").showModal();
  $("modality").onchange = () => {
    if (structures.length) return;
    for (const box of $("names").querySelectorAll("[type=checkbox]")) {
      box.checked = $("modality").value === "oct";
    }
  };
  $("add-name").onclick = () => focus(addRow());
  $("cancel-names").onclick = () => $("naming").close();
  $("rename").onclick = show;
  $("rename").hidden = isFixed;
  if (!structures.length && !isFixed) show();
}
