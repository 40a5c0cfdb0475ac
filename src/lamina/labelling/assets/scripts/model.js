// What the model is doing, and whether more drawing still helps it.

import { $, count, html, showMessages, svg } from "lamina/dom.js";

const STATES = {
  off: "Training is off.",
  starting: "Starting…",
  waiting: "It begins once you finish a slice, or scribble on a structure and its background.",
  learning: "Learning from what you drew…",
  settled: "It has learned all that you drew.",
  failed: "Training has stopped. You can go on drawing, and your work is still saved.",
};
const WAITING_FOR_REVIEW = "It learns from the cases that you accept or correct.";

function chart(curve) {
  const low = Math.min(0.5, Math.floor(10 * Math.min(...curve)) / 10);
  const y = (dice) => 6 + (44 * (1 - dice)) / (1 - low);
  const points = curve.map((dice, n) => [26 + (230 * n) / (curve.length - 1), y(dice)]).join(" ");
  const rules = [1, low].flatMap((dice) => [
    svg("line", { class: "rule", x1: 26, x2: 256, y1: y(dice), y2: y(dice) }),
    svg("text", { x: 0, y: y(dice) + 4 }, dice.toFixed(1)),
  ]);
  const name = "The match after each finished slice";
  const attributes = { viewBox: "0 0 260 56", role: "img", "aria-label": name };
  return svg("svg", attributes, rules, svg("polyline", { points }));
}

function advice({ gain, levelled }) {
  if (gain === null) return html("p", { class: "quiet" }, "Too early to say when to stop.");
  if (!levelled) return html("p", {}, `Still rising, by ${gain.toFixed(2)}. Keep going.`);
  return html("p", { class: "levelled" }, "It has levelled off. If it is good enough, stop here.");
}

function showMatch(match) {
  const { curve, slices } = match;
  if (!curve.length) return $("match").replaceChildren();
  const latest = slices > 1 ? `${slices} slices, before it saw them` : "slice, before it saw it";
  const words = `Dice of its proposals on your last ${latest}.`;
  const figure = html("p", {}, html("b", {}, curve.at(-1).toFixed(2)), words);
  $("match").replaceChildren(figure, curve.length > 1 ? chart(curve) : "", advice(match));
}

export function showModel({ training, match, trouble, finished_slices: finished }, isReview) {
  if ($("training").dataset.state !== training.state) {
    $("training").dataset.state = training.state;
    const isWaiting = isReview && training.state === "waiting";
    $("training").textContent = isWaiting ? WAITING_FOR_REVIEW : STATES[training.state];
  }
  $("finished-count").textContent = `${count(finished, "slice")} finished`;
  showMessages($("trouble"), [training.message, trouble]);
  $("train").hidden = training.state !== "failed" && training.state !== "off";
  showMatch(match);
}
