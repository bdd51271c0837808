// Requests to the server. The token lasts as long as the tab, and goes in a header, never in a URL or a cookie.

const TOKEN = `token ${location.pathname}`;

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;

export const setToken = (token) => sessionStorage.setItem(TOKEN, token);

export function queryOf(values) {
  const text = new URLSearchParams(Object.entries(values).filter(([, value]) => value != null && value !== ""));
  return text.size ? `?${text}` : "";
}

export async function request(path, query = {}, signal = undefined) {
  const headers = hasToken() ? { Authorization: `Bearer ${sessionStorage.getItem(TOKEN)}` } : {};
  const response = await fetch(path + queryOf(query), { headers, signal }).catch((error) => {
    throw signal?.aborted ? error : new Error("The server doesn't answer. Is it still running?");
  });
  if (response.ok) return response;
  if (response.status === 401) dispatchEvent(new Event("locked"));
  const { detail } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(detail ?? `The server answered ${response.status}.`), { status: response.status });
}

export const get = async (...parts) => (await request(...parts)).json();

// Keeps only the newest of a series of tasks: starting one aborts the one before, whose error is then dropped.
export function newest(onError) {
  let controller;
  return async (task) => {
    controller?.abort();
    const { signal } = (controller = new AbortController());
    try {
      await task(signal);
    } catch (error) {
      if (!signal.aborted) onError(error);
    }
  };
}
