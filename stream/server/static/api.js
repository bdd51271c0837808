// Requests to the server. The token lasts as long as the tab, and goes in a header, never in a URL or a cookie.

const TOKEN = `token ${location.pathname}`;

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;

export const setToken = (token) => sessionStorage.setItem(TOKEN, token);

export function queryOf(values) {
  const text = new URLSearchParams(Object.entries(values).filter(([, value]) => value != null && value !== ""));
  return text.size ? `?${text}` : "";
}

// Of the run and the data that the page shows. A server with others refuses to answer, so the two are never mixed.
let fingerprint;

export const setFingerprint = (value) => (fingerprint = value);

const lost = () => Object.assign(new Error("The server doesn't answer. The page goes on when it is back."), { lost: true });

export async function request(path, query = {}, signal = undefined) {
  const headers = {
    ...(hasToken() && { Authorization: `Bearer ${sessionStorage.getItem(TOKEN)}` }),
    ...(fingerprint && { "X-Fingerprint": fingerprint }),
  };
  let response, body;
  try {
    // Without no-store, a browser holds a request back while an equal one hangs.
    response = await fetch(path + queryOf(query), { headers, signal, cache: "no-store" });
    body = await response.blob();
  } catch (error) {
    throw signal?.aborted ? error : lost();
  }
  signal?.throwIfAborted();
  if (response.ok) return body;
  const { status } = response;
  const { detail } = await body.text().then(JSON.parse).catch(() => ({}));
  signal?.throwIfAborted();
  if (status === 401) dispatchEvent(new Event("locked"));
  if (status === 409) dispatchEvent(new Event("outdated"));
  // Such a status with no words of ours is from a proxy in front of a server that is down.
  if (status > 501 && !detail) throw lost();
  throw Object.assign(new Error(detail ?? `The server answered ${status}.`), { status, lost: status === 503 });
}

export async function get(path, query, signal) {
  const text = await (await request(path, query, signal)).text();
  signal?.throwIfAborted();
  return JSON.parse(text);
}
