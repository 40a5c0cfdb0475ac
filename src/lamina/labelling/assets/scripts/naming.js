// The dialog in which the structures are named.

import { $, html, showMessages } from "lamina/dom.js";
import { ask } from "lamina/label/api.js";

export function wireNaming({ structures, modality }, cases, outbox) {
  const isBegun = () => cases.cases.some((listed) => listed.has_mask);

  function addRow({ value = null, name = "", layer = $("modality").value === "oct" } = {}) {
    const text = html("input", { type: "text", maxlength: 100, "aria-label": "Name" });
    const box = html("input", { type: "checkbox" });
    const title = "Layers keep their order from top to bottom, and get the Boundary tool";
    const row = html("li", {}, text, html("label", { title }, box, " layer"));
    [text.value, box.checked] = [name, layer];
    row.read = () => ({ value, name: text.value.trim(), layer: box.checked });
    text.onkeydown = (event) => {
      if (event.key !== "Enter" || !text.value.trim()) return;
      event.preventDefault();
      (row.nextElementSibling ?? addRow({ layer: box.checked })).firstElementChild.focus();
    };
    $("names").append(row);
    $("late-name").hidden = value !== null || !isBegun();
    return row;
  }

  function show() {
    $("names").replaceChildren();
    $("modality").value = modality ?? "";
    for (const structure of structures) if (structure.named) addRow(structure);
    if (!structures.length) addRow().firstElementChild.placeholder = "Such as: left ventricle";
    $("cancel-names").hidden = !structures.length;
    $("naming").showModal();
    $("names").querySelector("input").focus();
  }

  $("naming-form").onsubmit = async (event) => {
    event.preventDefault();
    const rows = [...$("names").children].map((row) => row.read()).filter(({ name }) => name);
    try {
      if (!rows.length) throw new Error("Name at least one structure.");
      await outbox.flushed();
      await ask("name", { structures: rows, modality: $("modality").value || null });
      location.reload();
    } catch (error) {
      showMessages($("naming-fault"), [error.message]);
    }
  };
  $("naming").onclose = () => structures.length || $("naming").showModal();
  $("modality").onchange = () => {
    if (structures.length) return;
    for (const box of $("names").querySelectorAll("[type=checkbox]")) {
      box.checked = $("modality").value === "oct";
    }
  };
  $("add-name").onclick = () => addRow().firstElementChild.focus();
  $("cancel-names").onclick = () => $("naming").close();
  $("rename").onclick = show;
  if (!structures.length) show();
}
