// What stands beside the image: a case's findings, tables, curves and thickness maps.

import { bullsEye, etdrsChart, lineChart, thicknessMap } from "lamina/charts.js";
import { decodeEach } from "lamina/decode.js";
import { $, count, css, html, refill, swatch, withFlags } from "lamina/dom.js";
import { ranked } from "lamina/queue.js";

const EFFECTS = { invalid: "Cannot be measured", withhold: "Check failed" };

/** Routine findings are folded into one line. `reasons` are those of the review score. */
export function showFindings(findings, reasons = []) {
  const line = ({ code, severity, message }) => {
    const words = code === "failed" ? "Failed" : EFFECTS[severity];
    const effect = words && html("b", {}, `${words}. `);
    return html("li", { "data-severity": severity }, effect, withFlags(message));
  };
  const said = findings.map(({ message }) => message);
  const hasFailed = findings.some(({ severity }) => EFFECTS[severity]); // the score is then moot
  const routine = findings.filter(({ severity }) => severity === "note");
  const lines = [
    ...ranked(findings).filter(({ severity }) => severity !== "note"),
    ...reasons
      .filter((text) => !hasFailed && !said.includes(text))
      .map((message) => ({ message, severity: "" })),
  ].map(line);
  const summary = html("summary", {}, count(routine.length, "routine note"));
  refill(
    $("findings"),
    lines.length > 0 && html("ul", {}, lines),
    routine.length > 0 && html("details", {}, summary, html("ul", {}, routine.map(line))),
  );
  $("findings").hidden = !$("findings").firstChild;
}

/** A table of text. A row may carry a label's colour, or lead to a case through `open(name)`. */
export function tableSection({ title, columns, rows, note, bulls_eye, related }, labels, open) {
  const link = (name, words) => html("button", { class: "link", onclick: () => open(name) }, words);
  const plot = bulls_eye && bullsEye(bulls_eye);
  const line = ({ cells: [first, ...rest], label, case: name }) => {
    const head = [swatch(labels.get(label)), name === null ? first : link(name, first)];
    return html("tr", {}, html("th", {}, head), rest.map((text) => html("td", {}, text)));
  };
  const names = html("tr", {}, columns.map((text) => html("th", {}, text)));
  const head = columns.some(Boolean) && html("thead", {}, names);
  return html(
    "section",
    {},
    html("h3", {}, title, plot?.choice),
    plot?.figure,
    rows.length > 0 && html("table", {}, head, html("tbody", {}, rows.map(line))),
    note && html("p", { class: "quiet" }, withFlags(note)),
    related?.map((name) => html("p", {}, link(name, `Open ${name}`))),
  );
}

/** A case's numbers, from `case_panels` in viewer/tables.py: its first table, curves, the rest. */
export class Numbers {
  #markFrames = [];

  /** `open(name)` opens a case. */
  constructor(viewer, open) {
    Object.assign(this, { viewer, open });
    viewer.addEventListener("drawn", () => this.#markFrames.forEach((mark) => mark()));
  }

  /** `phases` are marks on the curves, each a `name` and a `frame` counted from 1. */
  show({ tables = [], curves = [] } = {}, phases = []) {
    this.#markFrames = [];
    const { labels } = this.viewer;
    const [first, ...rest] = tables.map((table) => tableSection(table, labels, this.open));
    refill($("tables"), first);
    refill($("curves"), curves.map((curve) => this.#curve(curve, phases)));
    refill($("more-tables"), rest);
  }

  /** Sizes through a cine. A line marks the frame in the viewer, and a click opens another. */
  #curve({ title, unit, frames, lines }, phases) {
    const { viewer } = this;
    const series = lines
      .filter(({ label }) => viewer.labels.has(label))
      .map(({ label, values }) => {
        const { name, colour } = viewer.labels.get(label);
        return { name, colour: css(colour), values: values.map((value) => value ?? NaN) };
      });
    const { figure, mark } = lineChart({
      x: { title: "Frame", values: frames, whole: true },
      y: { title, unit },
      series,
      flags: phases.map(({ name, frame }) => ({ name, at: frame })),
      onPick: (n) => {
        viewer.tell("pause");
        viewer.goTo(viewer.view.slice, frames[n] - 1);
      },
    });
    this.#markFrames.push(() => mark(frames.indexOf(viewer.component + 1)));
    this.#markFrames.at(-1)();
    return html("section", { "aria-label": `${title} through the frames` }, figure);
  }
}

function profile(retina, { thickness, truth }, maskTitle) {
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

/** The thickness of one retinal layer, from viewer/retina.py: a volume's map, or a profile. */
export class ThicknessPanel {
  #layerName = null;
  #request = null;
  #markSlice = null;

  constructor(viewer) {
    this.viewer = viewer;
    viewer.addEventListener("drawn", () => this.#markSlice?.());
  }

  /** `request` is the maps or a promise of them. Without it, the panel is emptied. */
  async show(request) {
    this.#request = request;
    if (!request) {
      this.#markSlice = null;
      return refill($("maps"));
    }
    try {
      const retina = await request;
      const layer = retina.layers.find(({ name }) => name === this.#layerName) ?? retina.layers[0];
      const arrays = layer && (await decodeEach(layer.arrays));
      if (request !== this.#request) return;
      if (layer) this.#draw(retina, layer, arrays);
      else refill($("maps"), html("section", { class: "quiet" }, retina.note));
    } catch (error) {
      if (request !== this.#request) return;
      refill($("maps"), html("p", { class: "alert" }, error.message));
    }
  }

  #draw(retina, layer, arrays) {
    const keepsFocus = $("maps").contains(document.activeElement);
    const choice = html("select", { "aria-label": "Layer" });
    choice.append(...retina.layers.map(({ name }) => new Option(name, name)));
    choice.value = layer.name;
    choice.onchange = () => {
      this.#layerName = choice.value;
      this.show(retina);
    };
    const map = retina.rows > 1 && thicknessMap(retina, arrays.thickness, this.viewer);
    const figures = map
      ? [map.figure, layer.sectors && etdrsChart(retina, layer.sectors)]
      : [profile(retina, arrays, this.viewer.item.mask_title)];
    const parts = [
      html("h3", {}, `Thickness, ${retina.unit}`, choice),
      html("div", { class: "maps" }, figures),
      html("p", { class: "quiet" }, retina.note),
    ];
    refill($("maps"), html("section", {}, parts));
    if (keepsFocus) choice.focus();
    this.#markSlice = map ? map.markSlice : null;
    this.#markSlice?.();
  }
}
