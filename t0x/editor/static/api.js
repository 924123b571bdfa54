// Requests to the editor's server.

const pending = new Map();

// Gives the server's answer. A failure is an answer with `error`.
export async function ask(path, body = {}, signal = undefined) {
  const headers = { "Content-Type": "application/json", "X-Token": location.hash.slice(1) };
  try {
    return await (await fetch(path, { method: "POST", headers, body: JSON.stringify(body), signal })).json();
  } catch {
    return { error: "The editor does not answer. Is `t0x prompts edit` still running?" };
  }
}

// Gives null if a later request has taken this one's place, so that a slow answer is never shown for a later draft.
export async function askLatest(path, body, purpose = path) {
  cancel(purpose);
  const request = new AbortController();
  pending.set(purpose, request);
  const answer = await ask(path, body, request.signal);
  return request.signal.aborted ? null : answer;
}

// A browser has only six connections to a server, and slow downloads must not use them up.
export function cancel(...purposes) {
  for (const purpose of purposes) pending.get(purpose)?.abort();
}
