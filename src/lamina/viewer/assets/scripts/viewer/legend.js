// How each label is drawn: three buttons that set them all, then one for each that steps through.

import { $, css, html } from "lamina/dom.js";

const MODES = { outline: "Outline", fill: "Fill", off: "Off" };

export function buildLegend(viewer) {
  const { labels, modes } = viewer;
  const names = Object.keys(MODES);
  const set = (values, mode) => {
    for (const value of values) modes.set(value, mode);
    for (const [value, chip] of chips) chip.dataset.mode = modes.get(value);
    for (const [name, button] of all) {
      button.setAttribute("aria-pressed", [...modes.values()].every((own) => own === name));
    }
    viewer.render();
  };
  const all = names.map((name) => [
    name,
    html("button", { onclick: () => set(labels.keys(), name) }, MODES[name]),
  ]);
  const chips = [...labels.values()].map(({ value, name, colour }) => {
    const onclick = () => set([value], names[(names.indexOf(modes.get(value)) + 1) % names.length]);
    const mark = html("i", { style: `--colour: ${css(colour)}` });
    return [value, html("button", { onclick, title: "Outline, fill or hide" }, mark, name)];
  });
  const buttons = (pairs) => pairs.map(([, button]) => button);
  $("legend").append(html("div", { class: "modes" }, buttons(all)), ...buttons(chips));
  set([]);
}
