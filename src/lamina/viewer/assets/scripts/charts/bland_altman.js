// A Bland–Altman plot. The statistics come with the report; this only draws them.

import { axes, level, scale, text } from "lamina/charts/axes.js";
import { css, html, svg, swatch } from "lamina/dom.js";
import { brief } from "lamina/numbers.js";

const BOX = { width: 360, height: 240, left: 48, right: 314, top: 10, bottom: 202 };

/** `open(name, frame)` opens the case of a point. */
export function blandAltman(plot, labels, open) {
  const { title, unit, points, bias, limits } = plot;
  const label = labels.get(plot.label);
  const x = scale(points.map((point) => point.mean), BOX.left, BOX.right);
  const y = scale([0, ...limits, ...points.map((point) => point.difference)], BOX.bottom, BOX.top);
  const marked = (value, kind) => [
    level(x, y, value, kind),
    text(brief(value), BOX.right + 5, y.at(value) + 4, "start", { class: "value" }),
  ];
  const dot = ({ name, case: target, frame, mean, difference }) =>
    svg(
      "circle",
      {
        class: "point",
        cx: x.at(mean),
        cy: y.at(difference),
        r: points.length > 200 ? 2 : 4,
        style: `fill: ${label ? css(label.colour) : "var(--accent)"}`,
        onclick: () => open(target, frame),
      },
      svg("title", {}, `${name}: ${brief(difference)} ${unit}`),
    );
  const apart = limits.length && y.at(limits[0]) - y.at(bias) > 11;
  const chart = svg(
    "svg",
    {
      viewBox: `0 0 ${BOX.width} ${BOX.height}`,
      role: "img",
      "aria-label": `Bland–Altman plot of ${title}`,
    },
    axes(x, y, `Mean of the two (${unit})`, `${plot.mask_title} − truth (${unit})`),
    marked(bias, "bias"),
    limits.flatMap((limit) => (apart ? marked(limit, "limit") : level(x, y, limit, "limit"))),
    points.map(dot),
  );
  return html(
    "section",
    {},
    html("h3", {}, html("span", {}, swatch(label), title)),
    chart,
    html("p", { class: "quiet" }, plot.note),
    plot.left_out ? html("p", { class: "left-out" }, plot.left_out) : null,
  );
}
