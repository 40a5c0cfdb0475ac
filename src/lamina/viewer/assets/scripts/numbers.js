// Rounding and writing numbers.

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
