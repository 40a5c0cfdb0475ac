// The thickness of the chosen retinal layer: a map of a volume, or a profile of one B-scan.

import { etdrsChart } from "lamina/charts/etdrs.js";
import { lineChart } from "lamina/charts/line_chart.js";
import { thicknessMap } from "lamina/charts/thickness_map.js";
import { $, html } from "lamina/dom.js";

function profile({ retina, thickness, truth }, maskTitle) {
  const step = retina.column_mm;
  const { figure, mark } = lineChart({
    x: {
      ...(step ? { title: "Along the B-scan", unit: "mm" } : { title: "Column" }),
      values: Array.from(thickness, (_, n) => n * (step ?? 1)),
      whole: !step,
    },
    y: { title: "Thickness", unit: retina.unit },
    series: [
      ...(truth ? [{ name: "Truth", colour: "#f2b84b", values: truth }] : []),
      { name: maskTitle, colour: "#6cb6ff", values: thickness },
    ],
  });
  mark(Math.floor(thickness.length / 2));
  return figure;
}

export class ThicknessPanel {
  #layerName = null;
  #request = null;
  #markSlice = null;

  constructor(source, viewer) {
    Object.assign(this, { source, viewer });
    viewer.addEventListener("drawn", () => this.#markSlice?.());
  }

  open(item) {
    $("maps").replaceChildren();
    this.#markSlice = this.#request = null;
    if (item.has_maps) this.#load(item);
  }

  async #load(item) {
    const request = (this.#request = this.source.thickness(item, this.#layerName));
    try {
      const loaded = await request;
      if (request === this.#request) this.#show(item, loaded);
    } catch (error) {
      if (request !== this.#request) return;
      $("maps").replaceChildren(html("p", { class: "alert" }, error.message));
    }
  }

  #show(item, loaded) {
    const { retina, layer, thickness } = loaded;
    const keepsFocus = $("maps").contains(document.activeElement);
    const choice = html("select", { "aria-label": "Layer" });
    choice.append(...retina.layers.map(({ name }) => new Option(name, name)));
    choice.value = layer.name;
    choice.onchange = () => {
      this.#layerName = choice.value;
      this.#load(item);
    };
    const map = retina.rows > 1 && thicknessMap(retina, thickness, this.viewer);
    const figures = map
      ? [map.figure, layer.sectors && etdrsChart(retina, layer.sectors)]
      : [profile(loaded, item.mask_title)];
    $("maps").replaceChildren(
      html(
        "section",
        {},
        html("h3", {}, `Thickness, ${retina.unit}`, choice),
        html("div", { class: "maps" }, figures),
        html("p", { class: "quiet" }, retina.note),
      ),
    );
    if (keepsFocus) choice.focus();
    this.#markSlice = map ? map.markSlice : null;
    this.#markSlice?.();
  }
}
