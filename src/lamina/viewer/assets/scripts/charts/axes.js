// The axes of a chart, in the units of its viewBox.

import { svg } from "lamina/dom.js";
import { plain, roundStep } from "lamina/numbers.js";

/** A linear map of `values` onto `from`..`to`, with round ticks. `margin` is a share of it. */
export function scale(values, from, to, { margin = 0.1, whole = false } = {}) {
  const least = values.reduce((a, b) => Math.min(a, b));
  const most = values.reduce((a, b) => Math.max(a, b));
  const room = most > least ? margin * (most - least) : 0.1 * (Math.abs(most) || 1);
  const [low, high] = [least - room, most + room];
  const step = Math.max(roundStep((high - low) / 3), whole ? 1 : 0);
  const ticks = [];
  for (let n = Math.ceil(low / step); n * step <= high; n++) ticks.push(n * step);
  return { from, to, ticks, at: (value) => from + ((value - low) / (high - low)) * (to - from) };
}

export const text = (words, x, y, anchor = "middle", more = {}) =>
  svg("text", { x, y, "text-anchor": anchor, ...more }, words);

/** A line across the chart at `value`. */
export const level = (x, y, value, kind) =>
  svg("line", { class: kind, x1: x.from, x2: x.to, y1: y.at(value), y2: y.at(value) });

/** Rules, numbered ticks and a title for each of two scales. */
export const axes = (x, y, xTitle, yTitle) => [
  ...y.ticks.map((at) => level(x, y, at, "rule")),
  svg(
    "g",
    { class: "y-axis" },
    y.ticks.map((at) => text(plain(at), x.from - 6, y.at(at) + 4, "end")),
    text(yTitle, -(y.from + y.to) / 2, 10, "middle", { transform: "rotate(-90)" }),
  ),
  svg(
    "g",
    { class: "x-axis" },
    x.ticks.map((at) => text(plain(at), x.at(at), y.from + 15)),
    text(xTitle, (x.from + x.to) / 2, y.from + 32),
  ),
];
