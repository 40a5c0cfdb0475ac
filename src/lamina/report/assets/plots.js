// Line charts and Bland–Altman plots. The statistics come with the report; this only draws them.

const PLOT = { width: 360, height: 240, left: 48, right: 314, top: 10, bottom: 202 };

/** A linear map of `values`, with a margin, onto `from`..`to`, and round ticks along it. */
function axis(values, from, to) {
  const least = values.reduce((a, b) => Math.min(a, b));
  const most = values.reduce((a, b) => Math.max(a, b));
  const margin = 0.1 * (most - least || Math.abs(most) || 1);
  const [low, high] = [least - margin, most + margin];
  const step = roundStep((high - low) / 3);
  const ticks = [];
  for (let n = Math.ceil(low / step); n * step <= high; n++) ticks.push(n * step);
  return { ticks, at: (value) => from + ((value - low) / (high - low)) * (to - from) };
}

/** Each of `series` is [values, colour]. Values are evenly spaced, and NaN breaks the line. */
function lineChart(title, series) {
  const known = series.flatMap(([values]) => [...values]).filter(Number.isFinite);
  const y = axis(known.length ? known : [0], 104, 4);
  const curve = ([values, colour]) => {
    const point = (n) => `${40 + (320 * (n + 0.5)) / values.length} ${y.at(values[n])}`;
    const step = (value, n) =>
      Number.isNaN(value) ? "" : (Number.isFinite(values[n - 1]) ? "L" : "M") + point(n);
    const d = Array.from(values, step).join("");
    return svg("path", { d, style: `fill: none; stroke: ${colour}` });
  };
  const rule = (at) => [
    svg("line", { class: "rule", x1: 40, x2: 360, y1: y.at(at), y2: y.at(at) }),
    svg("text", { x: 34, y: y.at(at) + 4, "text-anchor": "end" }, brief(at)),
  ];
  const attributes = { viewBox: "0 0 360 110", role: "img", "aria-label": title };
  return svg("svg", attributes, y.ticks.flatMap(rule), series.map(curve));
}

function blandAltman({ title, label, unit, points, bias, limits, note }) {
  const { width, height, left, right, top, bottom } = PLOT;
  const x = axis(points.map((point) => point.mean), left, right);
  const y = axis([0, ...limits, ...points.map((point) => point.difference)], bottom, top);
  const text = (words, x, y, anchor = "middle", more = {}) =>
    svg("text", { x, y, "text-anchor": anchor, ...more }, words);
  const level = (value, kind) =>
    svg("line", { class: kind, x1: left, x2: right, y1: y.at(value), y2: y.at(value) });
  const tick = (value) => String(Number(value.toPrecision(6)));
  const marked = (value, kind) => [
    level(value, kind),
    text(brief(value), right + 5, y.at(value) + 4, "start", { class: "value" }),
  ];
  const colour = labels.has(label) ? css(labels.get(label).colour) : "var(--accent)";
  const dot = ({ name, case: target, mean, difference }) =>
    svg(
      "circle",
      {
        class: "point",
        cx: x.at(mean),
        cy: y.at(difference),
        r: points.length > 200 ? 2 : 4,
        style: `fill: ${colour}`,
        onclick: () => openCase(casesByName.get(target)),
      },
      svg("title", {}, `${name}: ${brief(difference)} ${unit}`),
    );
  const apart = limits.length && y.at(limits[0]) - y.at(bias) > 11;
  const plot = svg(
    "svg",
    { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `Bland–Altman plot of ${title}` },
    y.ticks.flatMap((at) => [level(at, "rule"), text(tick(at), left - 6, y.at(at) + 4, "end")]),
    x.ticks.map((at) => text(tick(at), x.at(at), bottom + 15)),
    marked(bias, "bias"),
    limits.flatMap((limit) => (apart ? marked(limit, "limit") : level(limit, "limit"))),
    points.map(dot),
    text(`Mean of the two (${unit})`, (left + right) / 2, height - 5),
    text(`Prediction − truth (${unit})`, -(top + bottom) / 2, 10, "middle", {
      transform: "rotate(-90)",
    }),
  );
  const heading = html("h3", {}, html("span", {}, swatch(label), title));
  return html("section", {}, heading, plot, html("p", { class: "quiet" }, note));
}
