// Building the page and writing numbers. Users' text only ever becomes text nodes, never markup.

export const $ = (id) => document.getElementById(id);

export function fill(node, attributes, children) {
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) node.addEventListener(key.slice(2), value);
    else node.setAttribute(key, value);
  }
  node.append(...children.flat(2).filter((child) => child || child === 0));
  return node;
}

export const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);
export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Replace the children of `node`. Those that are null, false or empty are left out. */
export function refill(node, ...children) {
  node.replaceChildren();
  return fill(node, {}, children);
}

export const css = (colour) => `rgb(${colour.join(" ")})`;

export const swatch = (label) =>
  label && html("i", { class: "swatch", style: `background: ${css(label.colour)}` });

/** A paragraph for each message. With none, the box is hidden. */
export function showMessages(box, messages) {
  const said = [...new Set(messages)].filter(Boolean);
  box.replaceChildren(...said.map((message) => html("p", {}, withFlags(message))));
  box.hidden = !said.length;
  return box;
}

/** Lamina's messages name arguments for Python, as `out=`. The pages' readers use the command. */
export const withFlags = (message) =>
  message.replace(/`([a-z]\w*)=`/g, (_, argument) => `--${argument.replaceAll("_", "-")}`);

export const capital = (text) => text[0].toUpperCase() + text.slice(1);

export const clamp = (value, low, high) => Math.min(high, Math.max(low, value));

export const brief = (value) =>
  String(Number(Math.abs(value) >= 100 ? value.toFixed(0) : value.toPrecision(3)));

/** A number without the last digits that binary fractions leave. */
export const plain = (value) => String(Number(value.toPrecision(6)));

export const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;

/** The largest of 1, 2 or 5 times a power of ten that is at most `limit`. */
export function roundStep(limit) {
  const power = 10 ** Math.floor(Math.log10(limit));
  return power * ([5, 2].find((factor) => factor * power <= limit) ?? 1);
}
