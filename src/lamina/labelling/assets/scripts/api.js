// Asking the server. A failure is an Error for the user to read, with the answer's `status`.

const PATIENCE_MS = 120_000; // a long scan on a slow disk
export const [UNREACHABLE, EXPIRED] = [0, 403];

const failure = (status, message) => Object.assign(new Error(message), { status });

export async function ask(action, body = {}, patienceMs = PATIENCE_MS) {
  let response, text;
  try {
    const signal = AbortSignal.timeout(patienceMs);
    response = await fetch(`api/${action}`, { method: "POST", body: JSON.stringify(body), signal });
    text = await response.text();
  } catch {
    throw failure(UNREACHABLE, "Lamina does not answer. Is it still running in its terminal?");
  }
  if (response.ok) return JSON.parse(text);
  if (response.status === EXPIRED) {
    throw failure(EXPIRED, "Lamina was started again. Open the new address that it printed.");
  }
  const isJson = response.headers.get("content-type") === "application/json";
  throw failure(response.status, isJson ? JSON.parse(text).message : `Lamina answered: ${text}.`);
}
