// Finding cases by what is written about them.

// Letters that Unicode does not take apart into a plain letter and an accent.
const PLAIN = { ß: "ss", ø: "o", ł: "l", đ: "d", ı: "i", æ: "ae", œ: "oe", ς: "σ" };

export const fold = (text) =>
  text
    .normalize("NFKD")
    .toLowerCase()
    .replace(/\p{M}/gu, "")
    .replace(/[ßøłđıæœς]/g, (letter) => PLAIN[letter]);

/** A test of whether a case and its review hold every word of `query`, with or without accents. */
export function matcher(query) {
  const words = fold(query).split(/\s+/).filter(Boolean);
  if (!words.length) return () => true;
  return (item, { decision, note }) => {
    const { name, patient, files, failure, reasons, problems, warnings } = item;
    const marks = [failure && "failed", problems[0] && "problem", warnings[0] && "warning"];
    const said = [failure, ...reasons, ...problems, ...warnings];
    const parts = [name, patient, files, said, note, decision, marks];
    const text = fold(parts.flat().join("\n"));
    return words.every((word) => text.includes(word));
  };
}
