// Arrays from the text that encoding.py makes of them.

export async function decode({ data, offset, step, table }) {
  const text = atob(data);
  const packed = new Uint8Array(text.length);
  for (let n = 0; n < text.length; n++) packed[n] = text.charCodeAt(n);
  const stream = new Response(packed).body.pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  const values = new Float64Array(bytes.length / 2);
  for (let n = 0, code = 0; n < values.length; n++) {
    const zigzag = bytes[n] | (bytes[n + values.length] << 8);
    code = (code + ((zigzag >> 1) ^ -(zigzag & 1))) & 0xffff;
    values[n] = table ? (table[code] ?? NaN) : code === 0xffff ? NaN : offset + step * code;
  }
  return values;
}

/** Decode each array of an object, under its own key. */
export async function decodeEach(arrays) {
  const decoded = Object.entries(arrays).map(async ([key, array]) => [key, await decode(array)]);
  return Object.fromEntries(await Promise.all(decoded));
}
